package gpumpi

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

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

// wait waits for a receive, and withdraws it if the context ends first.
func (p *pace) wait(ctx context.Context, r *mpi.Request) (mpi.Status, error) {
	for start := time.Now(); !r.Test(); {
		waited := time.Since(start)
		if waited > stayAwakeFor {
			break
		}
		if p.transfers.Load() > 1 { // for one alone, waking Go's other threads would only cost time
			runtime.Gosched()
		}
		if waited > keepCoreFor {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
	status, err := r.Wait(ctx)
	if err != nil {
		r.Cancel()
	}
	return status, err
}
