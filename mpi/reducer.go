package mpi

import (
	"context"
	"slices"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/doubling"
)

// few holds the values of a short reduction, of either type.
type few [fewValues]uint64

const fewValues = 8

// A reducer serves the short reductions that a solver makes in every iteration.
// MPI_Allreduce cannot be cancelled, and MPI_Iallreduce takes several times as
// long, since it plans anew for each call. So the steps are planned once.
type reducer struct {
	job   *Job
	steps []doubling.Step
	links []link       // for each step
	idle  func() error // lets MPI advance other transfers

	calls         uint64 // counts the reductions
	count         int    // of this one's values
	own, received few
}

// A link carries a step's values to and from its peer.
type link interface {
	exchange(ctx context.Context, r *reducer, step doubling.Step) error
	// free is called in [Job.do], and not during an exchange.
	free()
}

func reduceFew[T float64 | int64](ctx context.Context, c *Comm, op Op, values []T) error {
	if err := c.ensureReducer(ctx); err != nil {
		return err
	}
	c.rounds++
	r := c.reducer
	r.calls++
	r.count = len(values)
	own := unsafe.Slice((*T)(unsafe.Pointer(&r.own)), len(values))
	received := unsafe.Slice((*T)(unsafe.Pointer(&r.received)), len(values))
	copy(own, values)
	for i, step := range r.steps {
		if err := r.links[i].exchange(ctx, r, step); err != nil {
			return err
		}
		switch step.Use {
		case doubling.AsLeft:
			doubling.Combine(op, own, received, own)
		case doubling.AsRight:
			doubling.Combine(op, own, own, received)
		case doubling.AsResult:
			copy(own, received)
		}
	}
	copy(values, own)
	return nil
}

func (c *Comm) ensureReducer(ctx context.Context) error {
	if c.reducer != nil {
		return nil
	}
	if err := c.ensurePrivate(ctx); err != nil {
		return err
	}
	// Any call that looks for a message has the library make progress.
	look := &Request{job: c.job, wants: pattern{c.private, c.rank, 0}}
	r := &reducer{job: c.job, steps: doubling.Steps(c.rank, c.size), idle: func() error {
		matchReceives()
		_, err := look.probe()
		return err
	}}
	c.reducer = r
	mailboxes := map[int]*mailbox{}
	for _, step := range r.steps {
		m, tried := mailboxes[step.Peer]
		var err error
		if !tried {
			if m, err = c.openMailbox(ctx, step.Peer); err != nil {
				return err
			}
			mailboxes[step.Peer] = m
		}
		var l link = m
		if m == nil {
			if l, err = c.private.persist(r, step); err != nil {
				return err
			}
		}
		r.links = append(r.links, l)
	}
	return nil
}

// await calls poll in [Job.do] until done. A rank may poll a million times a
// second, so poll is a function that was made beforehand.
func (r *reducer) await(ctx context.Context, poll func() error, done func() bool) error {
	for poller := r.job.poller(ctx); ; poller.Pause() {
		if err := r.job.do(poll); err != nil || done() {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// free releases the links. The caller is in [Job.do].
func (r *reducer) free() {
	if r == nil {
		return
	}
	for _, l := range r.links {
		l.free()
	}
	process.reducers = slices.DeleteFunc(process.reducers, func(other *reducer) bool { return other == r })
}

// persistent is a link of MPI's persistent requests, so that a step takes two calls into the library.
type persistent struct {
	lib     *library
	poll    func() error // advance
	started bool

	// MPI is given the addresses of these, which are on the heap, where nothing moves.
	handles  []byte // a C array of the requests
	done     int32
	statuses [2]rawStatus
	args     [4]uintptr // of MPI_Testall; the first two are those of MPI_Startall
}

func (c *Comm) persist(r *reducer, step doubling.Step) (*persistent, error) {
	const tag = 1 // long parts have 0
	l := c.job.lib
	var requests []handle
	add := func(f function, values *few) error {
		var h handle
		err := l.call(f, uintptr(unsafe.Pointer(values)), unsafe.Sizeof(*values), l.byteType, uintptr(step.Peer), tag, c.handle, uintptr(unsafe.Pointer(&h)))
		requests = append(requests, h)
		return err
	}
	err := c.do(func() (err error) {
		process.reducers = append(process.reducers, r)
		if step.Use != doubling.Nothing {
			err = add(l.recvInit, &r.received)
		}
		if step.Send && err == nil {
			err = add(l.sendInit, &r.own)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	p := &persistent{lib: l, handles: l.handleArray(requests...)}
	p.poll = p.advance
	p.args = [4]uintptr{uintptr(len(requests)), uintptr(unsafe.Pointer(&p.handles[0])), uintptr(unsafe.Pointer(&p.done)), uintptr(unsafe.Pointer(&p.statuses))}
	return p, nil
}

func (p *persistent) exchange(ctx context.Context, r *reducer, _ doubling.Step) error {
	p.started = false
	return r.await(ctx, p.poll, func() bool { return p.done != 0 })
}

func (p *persistent) advance() error {
	if !p.started {
		p.started = true
		if err := p.lib.call(p.lib.startAll, p.args[:2]...); err != nil {
			return err
		}
	}
	matchReceives() // a peer may have to finish a send before it gets here
	return p.lib.call(p.lib.testAll, p.args[:]...)
}

func (p *persistent) free() {
	for h := range slices.Chunk(p.handles, p.lib.handleSize) {
		p.lib.requestFree.invoke(uintptr(unsafe.Pointer(&h[0])))
	}
}
