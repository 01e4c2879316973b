// Package backoff paces a loop that polls for something which gives no signal,
// such as an MPI request or a CUDA event, or that repeats a failed request.
//
// Under a Poller, a wait that ends at once costs no sleep, a long one costs almost
// no processor time, and none is prolonged by more than a small share of itself.
package backoff

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A pace divides a wait into spinning, yielding and sleeping.
type pace struct {
	spinFor, yieldFor time.Duration
	share             time.Duration // the time waited so far divided by the next sleep
}

func paceOf(ownCore bool) pace {
	if ownCore {
		// Yielding wakes Go's other threads, which would slow a short copy on a GPU.
		return pace{spinFor: 100 * time.Microsecond, yieldFor: 50 * time.Millisecond, share: 64}
	}
	// Spinning covers a round trip between two ranks. Yielding outlasts the shortest
	// real sleep, and a GPU's switch to another process: otherwise two ranks that
	// talk in turns would each fall asleep while the other wakes.
	return pace{spinFor: 20 * time.Microsecond, yieldFor: 500 * time.Microsecond, share: 16}
}

// longest sets the cost of a long wait: each wake-up of a Go process takes up to 0.1 ms.
const longest = 20 * time.Millisecond

// A Poller paces one loop. The zero value is ready to use, and soon sleeps.
type Poller struct {
	// OwnCore says that no other process needs the core, so that staying awake
	// costs nobody anything. Only a wait that is long by any measure then sleeps.
	OwnCore bool
	// Loops, if not nil, counts the goroutines that are working on the same thing.
	// While there are several, they take turns from the start.
	Loops *atomic.Int32

	idleSince time.Time
}

type pollerKey struct{}

// With returns a context whose waits start from a copy of p.
func With(ctx context.Context, p Poller) context.Context {
	return context.WithValue(ctx, pollerKey{}, p)
}

// From returns a new poller for a wait under ctx.
func From(ctx context.Context) Poller {
	p, _ := ctx.Value(pollerKey{}).(Poller)
	return p
}

// Reset notes that something moved, so that more is likely to follow soon.
func (p *Poller) Reset() { p.idleSince = time.Time{} }

// Pause waits until the next poll is due, which is at most 20 ms.
func (p *Poller) Pause() {
	if p.idleSince.IsZero() {
		p.idleSince = time.Now()
	}
	pace := paceOf(p.OwnCore)
	switch idle := time.Since(p.idleSince); {
	case idle < pace.spinFor:
		if p.Loops != nil && p.Loops.Load() > 1 {
			runtime.Gosched()
		}
	case idle < pace.yieldFor:
		runtime.Gosched()
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	case idle/pace.share < time.Millisecond:
		// Go's timers round up to a millisecond in an idle process.
		span := unix.NsecToTimespec(int64(idle / pace.share))
		_ = unix.Nanosleep(&span, nil) // an interrupted sleep is only an early poll
	default:
		time.Sleep(min(idle/pace.share, longest))
	}
}
