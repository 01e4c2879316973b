package mpi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"unsafe"
)

// A Comm is a communicator: a group of ranks, and a space of their own for messages.
type Comm struct {
	job        *Job
	handle     handle
	rank, size int
	closed     bool // guarded by the process lock

	// turn is held for the length of a collective, and guards the rest.
	turn        chan struct{}
	broken      bool
	node        *Comm
	leaders     *Comm
	haveLeaders bool
	private     *Comm // carries the long parts of Gather and Scatter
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

// Rank returns this process's number in the communicator.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.size }

// Info describes the library and the launcher.
func (c *Comm) Info() Info { return c.job.info }

// Dup returns a communicator with the same ranks, whose messages and collectives
// never meet those of c. It is collective, and the caller closes the result.
func (c *Comm) Dup(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, func() (*Comm, error) { return c.job.dup(ctx, c.handle) })
}

func (j *Job) dup(ctx context.Context, of handle) (*Comm, error) {
	result := make([]handle, 1)
	_, err := j.begin(new(Request), func(r *Request) error {
		return j.lib.call(j.lib.commIdup, of, pin(r, result), r.out())
	}).Wait(ctx)
	if err != nil {
		return nil, err
	}
	return j.newComm(result[0])
}

// Split returns a communicator of the ranks that give the same color, ordered
// by key and then by rank. A rank that gives a negative color gets nil. It is
// collective, and the caller closes the result.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if color > math.MaxInt32 || key != int(int32(key)) {
		return nil, fmt.Errorf("MPI color %d or key %d does not fit 32 bits", color, key)
	}
	return collective(ctx, c, func() (*Comm, error) { return c.split(ctx, color, key) })
}

// Node returns the ranks that share this node's memory, in rank order. The
// first call is collective. The result belongs to c and is closed with it.
func (c *Comm) Node(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, func() (*Comm, error) { return c.ensureNode(ctx) })
}

func (c *Comm) ensureNode(ctx context.Context) (_ *Comm, err error) {
	if l := c.job.lib; c.node == nil {
		c.node, err = c.derive(ctx, true, func(result *handle) error {
			return l.call(l.commSplitType, c.handle, uintptr(l.typeShared), uintptr(c.rank), l.infoNull, uintptr(unsafe.Pointer(result)))
		})
	}
	return c.node, err
}

// Leaders returns the first rank of every [Comm.Node], in rank order, and nil on
// the other ranks. The first call is collective over all of c. The result
// belongs to c and is closed with it.
func (c *Comm) Leaders(ctx context.Context) (*Comm, error) {
	return collective(ctx, c, func() (*Comm, error) {
		if c.haveLeaders {
			return c.leaders, nil
		}
		node, err := c.ensureNode(ctx)
		if err != nil {
			return nil, err
		}
		c.leaders, err = c.split(ctx, -node.rank, c.rank)
		c.haveLeaders = err == nil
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
	if err := j.barrier(ctx, c.handle); err != nil {
		return nil, err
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
		return nil, ctx.Err()
	case err := <-done:
		if err != nil || !member {
			return nil, err
		}
		return j.newComm(result)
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
	err := c.do(func() error {
		c.closed = true
		withdraw(func(r *Request) bool { return r.wants.comm == c }, ErrClosed)
		if c.broken { // MPI is still using it
			return nil
		}
		h := c.handle
		return c.job.lib.call(c.job.lib.commFree, uintptr(unsafe.Pointer(&h)))
	})
	if errors.Is(err, ErrClosed) {
		err = nil
	}
	return errors.Join(children, err)
}

// collective runs f as the only collective on c, and marks c broken if it fails.
func collective[T any](ctx context.Context, c *Comm, f func() (T, error)) (none T, err error) {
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
	result, err := f()
	if err != nil {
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
