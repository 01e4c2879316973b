package mpi

import (
	"context"
	"runtime"
	"time"
	"unsafe"

	"github.com/kernelc/kernelc/internal/backoff"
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
	size      int // of the buffer, in bytes
	receiving bool
	bind      func()
	pins      runtime.Pinner

	// MPI writes these.
	handle handle
	flag   int32
	raw    rawStatus

	// These are guarded by the process lock.
	done   bool
	status Status
	err    error
}

// begin runs start, which must call MPI to fill in r.handle.
func (j *Job) begin(r *Request, start func(*Request) error) *Request {
	r.job = j
	err := j.do(func() (err error) {
		if r.bind != nil {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			r.bind()
		}
		if err := start(r); err != nil {
			return err
		}
		if process.pending == nil {
			process.pending = make(map[*Request]struct{})
		}
		process.pending[r] = struct{}{}
		if r.bind != nil {
			process.bind = r.bind
			process.bound++
		}
		return nil
	})
	if err != nil {
		r.pins.Unpin()
		r.done, r.err = true, err
	}
	return r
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
	closed := r.job.do(func() error {
		if !r.done {
			l := r.job.lib
			err := l.call(l.test, r.out(), uintptr(unsafe.Pointer(&r.flag)), uintptr(unsafe.Pointer(&r.raw)))
			if err != nil || r.flag != 0 {
				r.finish(err)
			}
		}
		done, status, err = r.done, r.status, r.err
		return nil
	})
	if closed != nil {
		return true, Status{}, closed
	}
	return done, status, err
}

func (r *Request) finish(err error) {
	l := r.job.lib
	if err == nil && r.receiving {
		if l.testCancelled.invoke(uintptr(unsafe.Pointer(&r.raw)), uintptr(unsafe.Pointer(&r.flag))); r.flag != 0 {
			err = context.Canceled
		} else {
			r.status, err = l.decode(&r.raw)
		}
	}
	r.done, r.err = true, err
	r.pins.Unpin()
	delete(process.pending, r)
	if r.bind != nil {
		if process.bound--; process.bound == 0 {
			process.bind = nil
		}
	}
}

func (l *library) decode(raw *rawStatus) (Status, error) {
	var length int64
	err := l.call(l.getLength, uintptr(unsafe.Pointer(raw)), l.byteType, uintptr(unsafe.Pointer(&length)))
	return Status{Source: int(raw.fields[l.sourceField]), Tag: int(raw.fields[l.sourceField+1]), Len: int(length)}, err
}

// A library moves a long message piece by piece, and only while it is polled.
// It does not say when it has moved one, but such a poll takes longer.
const (
	longMessage = 64 << 10
	busyPoll    = 15 * time.Microsecond
)

// Wait sleeps until the transfer ends. The status is that of a receive. If the
// context ends first the transfer goes on, and can be waited for again.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	var poller backoff.Poller
	for {
		start := time.Now()
		if done, status, err := r.poll(); done {
			return status, err
		}
		if r.size >= longMessage && time.Since(start) > busyPoll {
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
	_ = r.job.do(func() error { // whatever fails here, Wait reports
		if r.receiving && !r.done {
			r.job.lib.cancel.invoke(r.out())
		}
		return nil
	})
}
