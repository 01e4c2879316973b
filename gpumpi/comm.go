package gpumpi

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Config adjusts a [Comm]. The zero value chooses paths by itself.
type Config struct {
	// Path forces one path on all ranks, even if only one rank sets it. A forced
	// path that cannot be had is an error, and never a fallback.
	Path Path
	// Logger is told when a pair of ranks falls back. Nil discards.
	Logger *slog.Logger

	cudaAware *bool  // replaces the library's answer in tests
	limits    limits // replaces the defaults in tests

	_ [0]func() // leaves room for fields that cannot be compared
}

type limits struct {
	stagingChunk int
	// directChunk keeps counts within an int. Derived datatypes would too, but
	// CUDA-aware libraries are slow with those.
	directChunk int
	// mappings bounds what is kept of memory whose end nobody sees, because
	// another library allocated it.
	mappings int
	// hostReduction is the most bytes that are reduced on the host, in fewer steps than a ring takes.
	hostReduction int
	// reductionPiece is the most that a rank passes on in one step of a longer one.
	reductionPiece int
}

// A Comm is a communicator whose ranks each have a device.
type Comm struct {
	routing
	device *launch.Device
	logger *slog.Logger
	rank   int
	limits limits

	sharedDevice bool // another rank uses it too

	// Each kind of message has a communicator of its own, out of reach of wildcards.
	offers      *mpi.Comm // of Send
	collectives *mpi.Comm // the offers and the host rounds of collectives
	data        *mpi.Comm // all that follows an offer
	notices     *mpi.Comm // of freed memory

	ownCore           bool
	transfers         atomic.Int32 // under way
	copiers           *pool[*launch.Stream]
	inLanes, outLanes *pool[*lane]
	exports           exports
	imports           imports
	noIPC             []atomic.Bool // by rank: mapping failed between it and us

	life   context.Context // of transfers, which Close ends
	stop   context.CancelCauseFunc
	tasks  sync.WaitGroup
	unhook func() // takes reclaim off the device

	unheard  atomic.Int64 // notices sent, less those received
	cutShort atomic.Bool  // Close has ended a transfer

	mu      sync.Mutex
	closed  bool
	sending ids[*launch.Memory]
	windows map[*Window]struct{}

	turn    chan struct{} // held for the length of a collective
	broken  bool
	reducer reducer
}

// New makes a communicator of the ranks of comm, for buffers on this rank's
// device. It is collective. A rank that has no device passes nil, and all fail.
func New(ctx context.Context, comm *mpi.Comm, device *launch.Device, cfg Config) (*Comm, error) {
	routes, err := greet(ctx, comm, device, cfg)
	if err != nil {
		return nil, err
	}
	shared, err := isShared(ctx, comm, device)
	if err != nil {
		return nil, err
	}
	bounds := cmp.Or(cfg.limits, limits{stagingChunk: 2 << 20, directChunk: 1 << 30, mappings: 256, hostReduction: 64 << 10, reductionPiece: 16 << 20})
	c := &Comm{
		routing:      routes,
		device:       device,
		logger:       cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		sharedDevice: shared,
		rank:         comm.Rank(),
		limits:       bounds,
		ownCore:      comm.OwnCore(),
		reducer:      reducer{kernels: map[string]*launch.Kernel{}},
		copiers:      newPool(copiers, device.NewNonBlockingStream),
		inLanes:      newPool(lanes, func() (*lane, error) { return newLane(device, bounds.stagingChunk) }),
		outLanes:     newPool(lanes, func() (*lane, error) { return newLane(device, bounds.stagingChunk) }),
		exports:      exports{views: map[importKey]*launch.Memory{}},
		imports:      imports{mappings: map[importKey]*mapping{}},
		noIPC:        make([]atomic.Bool, comm.Size()),
		windows:      map[*Window]struct{}{},
		turn:         make(chan struct{}, 1),
	}
	for _, dup := range []**mpi.Comm{&c.offers, &c.collectives, &c.data, &c.notices} {
		if *dup, err = comm.Dup(ctx); err != nil {
			return nil, errors.Join(err, c.closeComms())
		}
	}
	c.life, c.stop = context.WithCancelCause(c.paced(context.Background()))
	c.unhook = device.OnOutOfMemory(c.reclaim)
	c.tasks.Go(c.tidy)
	return c, nil
}

func greet(ctx context.Context, comm *mpi.Comm, device *launch.Device, cfg Config) (routing, error) {
	node, err := comm.Node(ctx)
	if err != nil {
		return routing{}, err
	}
	first, err := node.Bcast(ctx, binary.LittleEndian.AppendUint32(nil, uint32(comm.Rank())), 0)
	if err != nil {
		return routing{}, err
	}
	mine := hello{
		Node:      int32(binary.LittleEndian.Uint32(first)),
		Path:      cfg.Path.number(),
		CUDAAware: *cmp.Or(cfg.cudaAware, new(comm.Info().CUDA.Enabled)),
	}
	var failure error
	if device == nil {
		failure = launch.ErrNoDevice
	}
	hellos, err := exchange(ctx, comm, mine, failure)
	if err != nil {
		return routing{}, err
	}
	return agree(hellos)
}

// isShared reports whether another rank of the node has the same device.
func isShared(ctx context.Context, comm *mpi.Comm, device *launch.Device) (bool, error) {
	node, err := comm.Node(ctx)
	if err != nil {
		return false, err
	}
	all, err := node.Allgather(ctx, []byte(device.UUID))
	users := 0
	for _, uuid := range all {
		if string(uuid) == device.UUID {
			users++
		}
	}
	return users > 1, err
}

// Rank returns this process's number in the communicator.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(c.nodeOf) }

// Path returns the path that transfers to and from a rank now take, or [Auto] if
// there is no such rank. [Status] has the one that a given transfer took.
func (c *Comm) Path(peer int) Path {
	switch {
	case c.checkRank(peer) != nil:
		return Auto
	case c.noIPC[peer].Load():
		return Staged
	}
	return c.between(c.rank, peer)
}

// paced returns a context under which waits suit this rank's cores and transfers.
func (c *Comm) paced(ctx context.Context) context.Context {
	return backoff.With(ctx, backoff.Poller{OwnCore: c.ownCore, Loops: &c.transfers})
}

// admit counts a task that Close has to wait for, unless c is closed.
func (c *Comm) admit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return mpi.ErrClosed
	}
	c.tasks.Add(1)
	return nil
}

func (c *Comm) checkRank(rank int) error {
	if rank < 0 || rank >= c.Size() {
		return fmt.Errorf("there is no rank %d in a communicator of %d", rank, c.Size())
	}
	return nil
}

// memoryOf returns a buffer's memory if this rank can transfer it.
func (c *Comm) memoryOf(b launch.Buffer) (*launch.Memory, error) {
	if b == nil || b.Memory() == nil {
		return nil, errors.New("the buffer is nil")
	}
	m := b.Memory()
	if m.Device() != c.device {
		return nil, fmt.Errorf("the buffer is on %v, but this rank communicates from %v", m.Device(), c.device)
	}
	return m, m.Err()
}

// maxIDs keeps two tags for each ID within the 32767 that every MPI allows.
const maxIDs = 1 << 14

// ids gives things in flight numbers from which tags can be made.
type ids[T any] struct {
	mu   sync.Mutex
	used map[uint16]T
	next uint16
}

func (s *ids[T]) take(value T) (uint16, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.used) == maxIDs {
		return 0, fmt.Errorf("%d transfers are unfinished; wait for some", maxIDs)
	}
	if s.used == nil {
		s.used = map[uint16]T{}
	}
	for {
		s.next = (s.next + 1) % maxIDs
		if _, taken := s.used[s.next]; !taken {
			s.used[s.next] = value
			return s.next, nil
		}
	}
}

func (s *ids[T]) get(id uint16) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used[id]
}

func (s *ids[T]) release(id uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.used, id)
}
