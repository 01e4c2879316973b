// Command gpumpi times transfers between the memory of two ranks on one GPU,
// side by side with what a program would do without package gpumpi. It exits
// with 1 if a target is missed.
//
//	mpirun -n 2 gpumpi [ONE-WAY PING-PONG]
//
// The arguments are the times of CUDA-aware MPI, as native/main.c prints them.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/internal/testkit/must"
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
	ctx, args := context.Background(), os.Args[1:]
	var aware timing
	if len(args) > 0 {
		if _, err := fmt.Sscan(strings.Join(args, " "), &aware.oneWay, &aware.pingPong); err != nil {
			log.Fatal("the arguments must be two times in nanoseconds: ", err)
		}
	}
	driver := must.Get(launch.Open())
	job := must.Get(mpi.Init(ctx, mpi.Config{Library: os.Getenv("KERNELC_MPI_LIB")}))
	b := &bench{world: job.World(), device: driver.Devices()[0]}
	if b.world.Size() != 2 {
		log.Fatal("run this on 2 ranks")
	}
	b.automatic = must.Get(gpumpi.New(ctx, b.world, b.device, gpumpi.Config{}))
	b.staged = must.Get(gpumpi.New(ctx, b.world, b.device, gpumpi.Config{Path: gpumpi.Staged}))
	b.printf("%s, %s\n", b.device.Name, job.Info().Version)
	b.footprint(ctx)
	var missed error
	for _, size := range []int{8, 1 << 20, targetSize, hugeSize} {
		times := b.measure(ctx, size)
		if size == targetSize && b.world.Rank() == 0 {
			if len(args) > 0 {
				times[cudaAware] = aware
				b.show(cudaAware, size, aware)
			}
			missed = judge(times)
		}
	}
	must.Do(errors.Join(b.automatic.Close(ctx), b.staged.Close(ctx), job.Finalize(ctx), driver.Close(), missed))
}

// A timing is the time of one transfer, when all go one way and when the
// direction alternates. On a shared GPU the latter includes a switch of processes.
type timing struct{ oneWay, pingPong time.Duration }

func judge(times map[string]timing) (missed error) {
	for _, target := range []struct {
		ours, peer string
		least      float64
	}{{automatic, plainStaging, 50}, {automatic, cudaAware, 0.8}, {forcedStaged, plainStaging, 1}} {
		peer, measured := times[target.peer]
		if !measured {
			continue
		}
		ours := times[target.ours]
		oneWay, pingPong := peer.oneWay.Seconds()/ours.oneWay.Seconds(), peer.pingPong.Seconds()/ours.pingPong.Seconds()
		fmt.Printf("  %s is %.2f and %.2f times as fast as %s (target: %g)\n", target.ours, oneWay, pingPong, target.peer, target.least)
		if min(oneWay, pingPong) < target.least {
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
func (b *bench) footprint(ctx context.Context) {
	both := must.Get(b.device.Alloc(2 * hugeSize))
	defer both.Close()
	send, _ := both.Slice(0, hugeSize)
	recv, _ := both.Slice(hugeSize, hugeSize)
	peer := 1 - b.world.Rank()
	before := peakKiB()
	must.Get(b.staged.Sendrecv(ctx, send, peer, recv, peer, 0))
	b.printf("staging %d bytes each way takes %d MiB of the host's memory\n", hugeSize, (peakKiB()-before)>>10)
}

func peakKiB() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on wrong arguments
	return usage.Maxrss
}

// A method moves the buffer from the rank that is sending to the other.
type method struct {
	name string
	// transfers make a round, so that its barrier counts for little.
	transfers int
	move      func(ctx context.Context, sending bool) error
}

// check ends the program with the method's name, unless err is nil.
func (m method) check(err error) {
	if err != nil {
		log.Fatalf("%s: %v", m.name, err)
	}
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
	return []method{
		{plainStaging, 10, throughHost(make([]byte, buf.Size()))},
		{pinnedCopy, 10, throughHost(pinned.Bytes())},
		{forcedStaged, 10, with(b.staged)},
		{automatic, 100, with(b.automatic)},
		{"gpumpi, cancellable", 100, func(ctx context.Context, sending bool) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			return with(b.automatic)(ctx, sending)
		}},
	}
}

// measure returns each method's time for one transfer.
func (b *bench) measure(ctx context.Context, size int) map[string]timing {
	buf := must.Get(b.device.Alloc(size))
	defer buf.Close()
	pinned := must.Get(b.device.AllocPinned(size))
	defer pinned.Close()

	b.printf("%-26s %29s %29s\n", fmt.Sprint(size, " bytes"), "one way", "ping-pong")
	times := map[string]timing{}
	for i, m := range b.methods(buf, pinned) {
		m.check(b.verify(ctx, m, buf, pinned.Bytes(), byte(i+1)))
		times[m.name] = timing{oneWay: b.median(ctx, m, size, 0, 0), pingPong: b.median(ctx, m, size, 0, 1)}
		b.show(m.name, size, times[m.name])
	}
	return times
}

func (b *bench) show(name string, size int, t timing) {
	rate := func(took time.Duration) string {
		return fmt.Sprintf("%11.1f us %9.2f GB/s", took.Seconds()*1e6, float64(size)/took.Seconds()/1e9)
	}
	b.printf("  %-24s %s %s\n", name, rate(t.oneWay), rate(t.pingPong))
}

// verify shows that a method delivers, and warms it up in both directions.
func (b *bench) verify(ctx context.Context, m method, buf *launch.Memory, scratch []byte, value byte) error {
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

// median returns the median time of a transfer, in rounds in which the given
// ranks send in turn. Rank 0 ends the rounds after half a second.
func (b *bench) median(ctx context.Context, m method, size int, senders ...int) time.Duration {
	if size < hugeSize {
		senders = slices.Repeat(senders, m.transfers/len(senders))
	}
	var times []time.Duration
	for begun := time.Now(); ; {
		more := []byte{1}
		if len(times) > 0 && time.Since(begun) > time.Second/2 {
			more = nil
		}
		more, err := b.world.Bcast(ctx, more, 0)
		m.check(err)
		if len(more) == 0 {
			slices.Sort(times)
			return times[len(times)/2]
		}
		start := time.Now()
		for _, sender := range senders {
			m.check(m.move(ctx, b.world.Rank() == sender))
		}
		m.check(b.world.Barrier(ctx)) // a sender may be done before its data has arrived
		times = append(times, time.Since(start)/time.Duration(len(senders)))
	}
}
