package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"sync/atomic"
	"unsafe"
)

// A Comm is a communicator: a group of ranks, and a space of their own for messages.
type Comm struct {
	job        *Job
	handle     handle
	rank, size int
	id         uint64 // the same on all its ranks
	parent     *Comm  // of a Node or of Leaders
	closed     bool   // guarded by the process lock
	// finished is what rounds was when the last collective returned.
	finished atomic.Uint64

	// turn is held for the length of a collective, and guards the rest.
	turn        chan struct{}
	broken      bool
	rounds      uint64 // counts MPI's collectives, and so is the same on all ranks
	node        *Comm
	leaders     *Comm
	haveLeaders bool
	private     *Comm // carries the long parts of Gather, Scatter and Allgather, and short reductions
	reducer     *reducer
}

func (j *Job) newComm(h handle) (*Comm, error) {
	l := j.lib
	var rank, size int32
	err := j.do(func() error {
		return errors.Join(
			l.call(l.setErrhandler, h, l.errorsReturn),
			l.call(l.commRank, h, uintptr(unsafe.Pointer(&rank))),
			l.call(l.commSize, h, uintptr(unsafe.Pointer(&size))))
	})
	if err != nil {
		return nil, err
	}
	return &Comm{job: j, handle: h, rank: int(rank), size: int(size), turn: make(chan struct{}, 1)}, nil
}

// newChild is newComm for the result of c's latest round.
func (c *Comm) newChild(h handle) (*Comm, error) {
	child, err := c.job.newComm(h)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, c.id, c.rounds)
	child.id = hash.Sum64()
	c.job.watcher.track(child)
	return child, nil
}

// family returns the ranks that work together with those of c: a collective on a
// node, or among the leaders, is one step of something that all nodes do.
func (c *Comm) family() *Comm { return cmp.Or(c.parent, c) }

// jobRank returns the number in the job of one of c's ranks, or this rank's own
// if MPI cannot say. It is for the watcher, while a collective keeps c open.
func (c *Comm) jobRank(rank int) int {
	l, all := c.job.lib, c.job.watcher.comm
	from, to := int32(rank), int32(all.rank)
	_ = c.job.watcher.do(func() error {
		if c.closed {
			return ErrClosed
		}
		var groups [2]handle
		for i, comm := range []handle{c.handle, all.handle} {
			if err := l.call(l.commGroup, comm, uintptr(unsafe.Pointer(&groups[i]))); err != nil {
				return err
			}
			defer l.freeGroup(&groups[i])
		}
		return l.call(l.translateRanks, groups[0], 1, uintptr(unsafe.Pointer(&from)), groups[1], uintptr(unsafe.Pointer(&to)))
	})
	return int(to)
}

// Rank returns this process's number in the communicator.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.size }

// OwnCore reports whether this rank has a core that no other rank of the job
// needs. It then stays awake while it waits, and so answers at once.
func (c *Comm) OwnCore() bool { return c.job.ownCore }

// Info describes the library and the launcher.
func (c *Comm) Info() Info { return c.job.info }

// Dup returns a communicator with the same ranks, whose messages and collectives
// never meet those of c. It is collective, and the caller closes the result.
func (c *Comm) Dup(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, c.dup)
}

func (c *Comm) dup(ctx context.Context) (*Comm, error) {
	l, result := c.job.lib, make([]handle, 1)
	err := c.run(ctx, 0, func(r *Request) error { return l.call(l.commIdup, c.handle, pin(r, result), r.out()) })
	if err != nil {
		return nil, err
	}
	return c.newChild(result[0])
}

// Split returns a communicator of the ranks that give the same color, ordered
// by key and then by rank. A rank that gives a negative color gets nil. It is
// collective, and the caller closes the result.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if color > math.MaxInt32 || key != int(int32(key)) {
		return nil, fmt.Errorf("MPI color %d or key %d does not fit 32 bits", color, key)
	}
	return collective(ctx, c, func(ctx context.Context) (*Comm, error) { return c.split(ctx, color, key) })
}

// Node returns the ranks that share this node's memory, in rank order. The
// first call is collective. The result belongs to c and is closed with it.
func (c *Comm) Node(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, c.ensureNode)
}

func (c *Comm) ensureNode(ctx context.Context) (_ *Comm, err error) {
	if c.node != nil {
		return c.node, nil
	}
	l := c.job.lib
	c.node, err = c.derive(ctx, true, func(result *handle) error {
		return l.call(l.commSplitType, c.handle, uintptr(l.typeShared), uintptr(c.rank), l.infoNull, uintptr(unsafe.Pointer(result)))
	})
	if c.node != nil {
		c.node.parent = c
	}
	return c.node, err
}

// Leaders returns the first rank of every [Comm.Node], in rank order, and nil on
// the other ranks. The first call is collective over all of c. The result
// belongs to c and is closed with it.
func (c *Comm) Leaders(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, func(ctx context.Context) (*Comm, error) {
		if c.haveLeaders {
			return c.leaders, nil
		}
		node, err := c.ensureNode(ctx)
		if err != nil {
			return nil, err
		}
		c.leaders, err = c.split(ctx, -node.rank, c.rank)
		c.haveLeaders = err == nil
		if c.leaders != nil {
			c.leaders.parent = c
		}
		return c.leaders, err
	})
}

func (c *Comm) split(ctx context.Context, color, key int) (*Comm, error) {
	l := c.job.lib
	if color < 0 {
		color = undefined
	}
	return c.derive(ctx, color >= 0, func(result *handle) error {
		return l.call(l.commSplit, c.handle, uintptr(color), uintptr(key), uintptr(unsafe.Pointer(result)))
	})
}

// derive makes a communicator with a call that has no non-blocking form. Such a
// call spins, so the ranks first meet asleep. It cannot be interrupted, so it
// is left behind if the context ends.
func (c *Comm) derive(ctx context.Context, member bool, create func(*handle) error) (*Comm, error) {
	j := c.job
	if _, err := c.beginBarrier().Wait(ctx); err != nil {
		return nil, err
	}
	if !j.parallel { // the call will keep the watcher out of MPI
		var stop func()
		ctx, stop = watchBlindly(ctx, "MPI_Comm_split", c.rank, c.size)
		defer stop()
	}
	var result handle
	done := make(chan error, 1)
	go func() {
		if j.parallel { // other goroutines may have to go on for this to end
			done <- create(&result)
		} else {
			done <- j.do(func() error { return create(&result) })
		}
	}()
	select {
	case <-ctx.Done():
		return nil, whyEnded(ctx)
	case err := <-done:
		if err != nil || !member {
			return nil, err
		}
		return c.newChild(result)
	}
}

// Close releases the communicator, once any collective on it has returned.
// Receives that no message has matched fail; other transfers still complete.
// Receive all that was sent first, or MPICH may deliver it on a later communicator.
// Closing again, or closing the nil that [Comm.Split] can return, does nothing.
func (c *Comm) Close() error {
	if c == nil {
		return nil
	}
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	children := errors.Join(c.node.Close(), c.leaders.Close(), c.private.Close())
	c.job.watcher.forget(c)
	err := c.do(func() error {
		c.closed = true
		withdraw(func(r *Request) bool { return r.wants.comm == c }, ErrClosed)
		if c.broken { // MPI is still using it
			return nil
		}
		c.reducer.free()
		h := c.handle
		return c.job.lib.call(c.job.lib.commFree, uintptr(unsafe.Pointer(&h)))
	})
	if errors.Is(err, ErrClosed) {
		err = nil
	}
	return errors.Join(children, err)
}

// collective runs f as the only collective on c, and marks c broken if it fails.
func collective[T any](ctx context.Context, c *Comm, f func(context.Context) (T, error)) (none T, err error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	if err := c.do(func() error { return nil }); err != nil {
		return none, err
	}
	if c.broken {
		return none, ErrBroken
	}
	end := func(err error) error { return err }
	if p, watched := policyOf(ctx); watched {
		ctx, end = c.job.watcher.watch(ctx, c, p)
	}
	result, err := f(ctx)
	if err == nil {
		c.finished.Store(c.rounds)
	}
	if err := end(err); err != nil {
		c.broken = true
		c.job.broken.Store(true)
		return none, err
	}
	return result, nil
}

// do is [Job.do] for calls that need c to be open.
func (c *Comm) do(f func() error) error {
	return c.job.do(func() error {
		if c.closed {
			return ErrClosed
		}
		return f()
	})
}

// begin is [Job.begin] for transfers that need c to be open.
func (c *Comm) begin(r *Request, start func(*Request) error) *Request {
	return c.job.begin(r, func(r *Request) error {
		if c.closed {
			return ErrClosed
		}
		return start(r)
	})
}

func (c *Comm) checkRank(rank int) error {
	if rank < 0 || rank >= c.size {
		return fmt.Errorf("there is no rank %d in an MPI communicator of %d", rank, c.size)
	}
	return nil
}
