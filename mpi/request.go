package mpi

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"
)

// Status describes a message that was received.
type Status struct {
	Source, Tag int
	Len         int // in bytes
}

// A Request is a transfer that has begun. Its buffer belongs to MPI, and is
// kept alive, until [Request.Wait] or [Request.Test] has seen it end. A
// transfer that could not begin reports that through them too.
type Request struct {
	job       *Job
	addr      uintptr // of a message's buffer
	size      int     // of the buffer, in bytes
	pins      runtime.Pinner
	wants     pattern     // of a receive
	anyLength bool        // a receive without a buffer
	long      atomic.Bool // MPI is moving a long message for it

	// These are guarded by the process lock.
	state  state
	handle handle
	flag   int32
	raw    rawStatus
	data   []byte // a message that had no buffer, or did not fit it
	status Status
	err    error
	// A rank may poll a million times a second, so a poll allocates nothing.
	step func() error // r.advance
	args [5]uintptr
}

// A deviceScope runs a function with a GPU's context current.
type deviceScope func(func() error) error

// run calls f even if there is no scope or its device was closed, since other
// transfers must go on.
func (scope deviceScope) run(f func() error) error {
	if scope == nil {
		return f()
	}
	var err error
	ran := false
	_ = scope(func() error {
		ran, err = true, f()
		return nil
	})
	if !ran {
		return f()
	}
	return err
}

type state int

const (
	unmatched state = iota // MPI does not know of it yet
	moving
	ended
)

// begin runs start, which must call MPI to fill in r.handle.
func (j *Job) begin(r *Request, start func(*Request) error) *Request {
	r.job = j
	if err := j.do(func() error { return r.start(start) }); err != nil {
		r.end(err)
	}
	return r
}

// start hands r to MPI. The caller is in [Job.do].
func (r *Request) start(start func(*Request) error) error {
	if err := start(r); err != nil {
		return err
	}
	r.state = moving
	if process.pending == nil {
		process.pending = make(map[*Request]struct{})
	}
	process.pending[r] = struct{}{}
	return nil
}

// end records the outcome, unless r is already known to fail, and gives the buffers back.
func (r *Request) end(err error) {
	if r.state == moving {
		delete(process.pending, r)
	}
	r.state, r.err = ended, cmp.Or(r.err, err)
	r.pins.Unpin()
}

// pin lends MPI a slice until r ends, and returns its address.
func pin[T any](r *Request, s []T) uintptr {
	if len(s) == 0 {
		s = make([]T, 1) // libraries refuse some null buffers even when they are empty
	}
	r.pins.Pin(&s[0])
	return uintptr(unsafe.Pointer(&s[0]))
}

// out returns the address at which MPI is to store the request's handle.
func (r *Request) out() uintptr { return uintptr(unsafe.Pointer(&r.handle)) }

// Test advances the transfer and reports, without waiting, whether it has
// ended. If so, [Request.Wait] returns its outcome at once.
func (r *Request) Test() bool {
	done, _, _ := r.poll()
	return done
}

func (r *Request) poll() (done bool, status Status, err error) {
	process.Lock()
	defer process.Unlock()
	if r.step == nil {
		r.step = r.advance
	}
	if err := r.job.doLocked(r.step); err != nil {
		return true, Status{}, err
	}
	return r.state == ended, r.status, r.err
}

func (r *Request) advance() error {
	// A peer may have to finish a send before it gets to what r waits for.
	matchReceives()
	if r.state == moving {
		if err := r.ask(r.job.lib.test, r.out()); err != nil || r.flag != 0 {
			r.end(err)
		}
	}
	r.long.Store(r.state == moving && r.size >= longMessage)
	return nil
}

// ask calls a function whose last arguments are a flag and a status, which it
// stores in r. A Request is on the heap, where nothing moves.
func (r *Request) ask(f function, first ...uintptr) error {
	args := append(append(r.args[:0], first...), uintptr(unsafe.Pointer(&r.flag)), uintptr(unsafe.Pointer(&r.raw)))
	return r.job.lib.call(f, args...)
}

// A library moves a long message piece by piece, and only while it is polled.
// It does not say when it has moved one, but such a poll takes longer.
const (
	longMessage = 64 << 10
	busyPoll    = 15 * time.Microsecond
)

// Wait returns when the transfer ends. The status is that of a receive. If the
// context ends first the transfer goes on, and can be waited for again.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	poller := r.job.poller(ctx)
	for {
		start := time.Now()
		if done, status, err := r.poll(); done {
			return status, err
		}
		if r.long.Load() && time.Since(start) > busyPoll {
			poller.Reset()
		}
		if err := ctx.Err(); err != nil {
			return Status{}, err
		}
		poller.Pause()
	}
}

// Cancel withdraws a receive that no message has matched yet; [Request.Wait]
// then returns [context.Canceled]. On any other transfer it has no effect.
func (r *Request) Cancel() {
	process.Lock()
	defer process.Unlock()
	withdraw(func(other *Request) bool { return other == r }, context.Canceled)
}
