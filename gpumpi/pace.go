package gpumpi

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Package mpi soon sleeps while it waits, to leave the cores to a compiler. But a
// copy on the device takes tens of microseconds, and a GPU's switch to another
// process some hundreds, and a rank that falls asleep meanwhile doubles them.
const (
	keepCoreFor  = 100 * time.Microsecond
	stayAwakeFor = 500 * time.Microsecond
)

// A pace is how a rank waits for the next step of a transfer.
type pace struct{ transfers atomic.Int32 } // under way

// spin polls done without sleeping, and reports whether it came true in time.
func (p *pace) spin(done func() bool) bool {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > stayAwakeFor {
			return false
		}
		if p.transfers.Load() > 1 { // for one alone, waking Go's other threads would only cost time
			runtime.Gosched()
		}
		if waited > keepCoreFor {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
	return true
}

// drain waits for a stream. Blocking in the driver would have Go start another
// thread, which takes turns with this one where the launcher gave the rank one core.
func (p *pace) drain(stream *launch.Stream) (err error) {
	if p.spin(func() (done bool) {
		done, err = stream.Done()
		return done || err != nil
	}) {
		return err
	}
	return stream.Synchronize(context.Background())
}

// wait waits for a receive, and withdraws it if the context ends first.
func (p *pace) wait(ctx context.Context, r *mpi.Request) (mpi.Status, error) {
	p.spin(r.Test)
	status, err := r.Wait(ctx)
	if err != nil {
		r.Cancel()
	}
	return status, err
}
