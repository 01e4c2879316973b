// Command mpi times package mpi: run it on two or more ranks. native/main.c does the
// same with MPI's own blocking calls, which spin.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/mpi"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	job, err := mpi.Init(ctx, mpi.Config{Library: os.Getenv("KERNELC_MPI_LIB")})
	if err != nil {
		return err
	}
	world := job.World()
	small, large := make([]byte, 32), make([]byte, 64<<20)
	for i := range large {
		large[i] = 1
	}
	// send moves a long message from rank 0 to rank 1, which arrives after delay.
	send := func(delay time.Duration) error {
		switch world.Rank() {
		case 0:
			return world.Send(ctx, large, 1, 0)
		case 1:
			time.Sleep(delay)
			_, err := world.Irecv(large, 0, 0).Wait(ctx)
			return err
		}
		return nil
	}
	for _, work := range []struct {
		name  string
		times int
		once  func() error
	}{
		{"allgather of 32 bytes", 2000, func() error { _, err := world.Allgather(ctx, small); return err }},
		{"send of 64 MiB", 20, func() error { return send(0) }},
		{"the same, received 500 ms late", 2, func() error { return send(500 * time.Millisecond) }},
	} {
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		start, used := time.Now(), processorTime()
		for range work.times {
			if err := work.once(); err != nil {
				return err
			}
		}
		if elapsed := time.Since(start); world.Rank() == 0 {
			fmt.Printf("%-31s %10.1f us  %3.0f%% of a core\n", work.name,
				elapsed.Seconds()*1e6/float64(work.times), 100*float64(processorTime()-used)/float64(elapsed))
		}
	}
	return job.Finalize(ctx)
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // cannot fail for oneself
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
