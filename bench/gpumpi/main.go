// Command gpumpi times transfers between the GPU memory of two ranks of one node,
// side by side with what a program would do without package gpumpi. It exits
// with 1 if a target is missed.
//
//	mpirun -n 2 gpumpi
//	mpirun -n 2 --mca opal_cuda_support 1 --mca pml ob1 gpumpi   # adds CUDA-aware MPI
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

const (
	plainStaging = "copy, send, copy"
	pinnedCopy   = "the same, pinned"
	cudaAware    = "CUDA-aware MPI"
	automatic    = "gpumpi"
	forcedStaged = "gpumpi, staging forced"
	targetSize   = 64 << 20
	hugeSize     = 1 << 30
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	driver, err := launch.Open()
	if err != nil {
		return err
	}
	job, err := mpi.Init(ctx, mpi.Config{Library: os.Getenv("KERNELC_MPI_LIB")})
	if err != nil {
		return err
	}
	b := &bench{world: job.World(), device: driver.ForRank(job.World().Rank())}
	if b.world.Size() != 2 {
		return errors.New("run this on 2 ranks")
	}
	if b.automatic, err = gpumpi.New(ctx, b.world, b.device, gpumpi.Config{}); err != nil {
		return err
	}
	if b.staged, err = gpumpi.New(ctx, b.world, b.device, gpumpi.Config{Path: gpumpi.Staged}); err != nil {
		return err
	}
	b.printf("%s, %s, CUDA support on: %v\n", b.device.Name, job.Info().Version, job.Info().CUDA.Enabled)
	if err := b.footprint(ctx); err != nil {
		return err
	}
	var missed error
	for _, size := range []int{8, 1 << 20, targetSize, hugeSize} {
		times, err := b.measure(ctx, size)
		if err != nil {
			return err
		}
		if size == targetSize && b.world.Rank() == 0 {
			missed = judge(times)
		}
	}
	return errors.Join(b.automatic.Close(ctx), b.staged.Close(ctx), job.Finalize(ctx), driver.Close(), missed)
}

func judge(times map[string]time.Duration) (missed error) {
	for _, target := range []struct {
		ours, peer string
		least      float64
	}{{automatic, plainStaging, 50}, {automatic, cudaAware, 0.8}, {forcedStaged, plainStaging, 1}} {
		if times[target.peer] == 0 {
			continue
		}
		ratio := float64(times[target.peer]) / float64(times[target.ours])
		fmt.Printf("  %s is %.2f times as fast as %s (target: %g)\n", target.ours, ratio, target.peer, target.least)
		if ratio < target.least {
			missed = errors.New("a target was missed")
		}
	}
	return missed
}

type bench struct {
	world             *mpi.Comm
	device            *launch.Device
	automatic, staged *gpumpi.Comm
}

func (b *bench) printf(format string, args ...any) {
	if b.world.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}

// footprint shows what staging a huge message each way adds to the peak of the
// host's resident memory, which includes all that is pinned.
func (b *bench) footprint(ctx context.Context) error {
	both, err := b.device.Alloc(2 * hugeSize)
	if err != nil {
		return err
	}
	defer both.Close()
	send, _ := both.Slice(0, hugeSize)
	recv, _ := both.Slice(hugeSize, hugeSize)
	peer := 1 - b.world.Rank()
	before := peakKiB()
	if _, err := b.staged.Sendrecv(ctx, send, peer, recv, peer, 0); err != nil {
		return err
	}
	b.printf("staging %d bytes each way takes %d MiB of the host's memory\n", hugeSize, (peakKiB()-before)>>10)
	return nil
}

func peakKiB() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on wrong arguments
	return usage.Maxrss
}

// A method moves the buffer from the rank that is sending to the other.
type method struct {
	name string
	move func(ctx context.Context, sending bool) error
}

func (b *bench) methods(buf *launch.Memory, pinned *launch.Pinned) []method {
	peer := 1 - b.world.Rank()
	throughHost := func(host []byte) func(context.Context, bool) error {
		return func(ctx context.Context, sending bool) error {
			if sending {
				return errors.Join(buf.Stream().Download(ctx, host, buf), b.world.Send(ctx, host, peer, 0))
			}
			_, err := b.world.Irecv(host, peer, 0).Wait(ctx)
			return errors.Join(err, buf.Stream().Upload(ctx, buf, host))
		}
	}
	with := func(comm *gpumpi.Comm) func(context.Context, bool) error {
		return func(ctx context.Context, sending bool) (err error) {
			if sending {
				_, err = comm.Send(ctx, buf, peer, 0)
			} else {
				_, err = comm.Recv(ctx, buf, peer, 0)
			}
			return err
		}
	}
	methods := []method{
		{plainStaging, throughHost(make([]byte, buf.Size()))},
		{pinnedCopy, throughHost(pinned.Bytes())},
		{forcedStaged, with(b.staged)},
		{automatic, with(b.automatic)},
	}
	if !b.world.Info().CUDA.Enabled {
		return methods
	}
	memory := mpi.DeviceMemory{Addr: uintptr(buf.Address()), Len: buf.Size(), Do: b.device.Do}
	return append(methods, method{cudaAware, func(ctx context.Context, sending bool) error {
		begin := b.world.IrecvDevice
		if sending {
			begin = b.world.IsendDevice
		}
		request := begin(memory, peer, 0)
		for !request.Test() { // the peer spins, as MPI_Send and MPI_Recv do
		}
		_, err := request.Wait(ctx)
		return err
	}})
}

// measure returns each method's time for one transfer.
func (b *bench) measure(ctx context.Context, size int) (map[string]time.Duration, error) {
	buf, err := b.device.Alloc(size)
	if err != nil {
		return nil, err
	}
	defer buf.Close()
	pinned, err := b.device.AllocPinned(size)
	if err != nil {
		return nil, err
	}
	defer pinned.Close()

	b.printf("%d bytes\n", size)
	times := map[string]time.Duration{}
	for i, m := range b.methods(buf, pinned) {
		if err := b.check(ctx, m, buf, pinned.Bytes(), byte(i+1)); err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
		rounds := 301
		if m.name != automatic && m.name != cudaAware {
			rounds = min(rounds, (1<<30)/size|1) // these take a hundred times as long
		}
		took, err := b.pingPong(ctx, m, rounds)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
		times[m.name] = took
		b.printf("  %-24s %11.1f us %9.2f GB/s\n", m.name, took.Seconds()*1e6, float64(size)/took.Seconds()/1e9)
	}
	return times, nil
}

// check shows that a method delivers, and warms it up in both directions.
func (b *bench) check(ctx context.Context, m method, buf *launch.Memory, scratch []byte, value byte) error {
	sending := b.world.Rank() == 0
	fill := value
	if !sending {
		fill = 0
	}
	err := errors.Join(buf.Stream().Fill(buf, fill), b.device.Synchronize(),
		m.move(ctx, sending), m.move(ctx, !sending), buf.Stream().Download(ctx, scratch, buf))
	if err == nil && bytes.Count(scratch, []byte{value}) != len(scratch) {
		return errors.New("wrong bytes arrived")
	}
	return err
}

// pingPong returns half the median time of a round trip.
func (b *bench) pingPong(ctx context.Context, m method, rounds int) (time.Duration, error) {
	if err := b.world.Barrier(ctx); err != nil {
		return 0, err
	}
	first := b.world.Rank() == 0
	trips := make([]time.Duration, rounds)
	for i := range trips {
		start := time.Now()
		if err := errors.Join(m.move(ctx, first), m.move(ctx, !first)); err != nil {
			return 0, err
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	return trips[rounds/2] / 2, nil
}
