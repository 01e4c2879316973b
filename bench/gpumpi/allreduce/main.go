// Command allreduce times the communication in a solver's inner loop, side by
// side with mpi4py and CuPy. It exits with 1 if a target is missed.
//
//	mpirun -n 4 allreduce $(mpirun -n 4 python3 peer.py)
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/internal/testkit/must"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

const (
	work     = 2 * time.Millisecond
	haloSize = 32 << 10
	longSize = 64 << 20
)

func main() {
	log.SetFlags(0)
	ctx, args := context.Background(), os.Args[1:]
	driver := must.Get(launch.Open())
	job := must.Get(mpi.Init(ctx, mpi.Config{Library: os.Getenv("KERNELC_MPI_LIB")}))
	b := &bench{world: job.World()}
	device := driver.Devices()[0]
	b.comm = must.Get(gpumpi.New(ctx, b.world, device, gpumpi.Config{}))
	b.memory = must.Get(device.Alloc(longSize))
	rows := b.rows()
	if len(args) != len(rows) {
		log.Fatalf("the arguments must be the %d times that peer.py prints", len(rows))
	}
	b.printf("%s, %s, %d ranks, own core: %t\n", device.Name, job.Info().Version, b.world.Size(), b.world.OwnCore())
	var ours, peers []time.Duration
	for i, r := range rows {
		peer := must.Get(strconv.Atoi(args[i]))
		took, err := b.median(ctx, r)
		if err != nil {
			log.Fatalf("%s: %v", r.name, err)
		}
		ours, peers = append(ours, took), append(peers, time.Duration(peer))
		b.printf("  %-40s %12v, %.2f of the peer's %v\n", r.name, took, took.Seconds()/peers[i].Seconds(), peers[i])
	}
	balanced, uneven := ours[0].Seconds()/peers[0].Seconds(), ours[1].Seconds()/work.Seconds()
	b.printf("balanced: %.2f of mpi4py's time (target: 1.2); uneven: %.3f of the work's (target: 1.05)\n", balanced, uneven)
	var missed error
	if b.world.Rank() == 0 && (balanced > 1.2 || uneven > 1.05) {
		missed = errors.New("a target was missed")
	}
	must.Do(errors.Join(b.comm.Close(ctx), job.Finalize(ctx), driver.Close(), missed))
}

type bench struct {
	world  *mpi.Comm
	comm   *gpumpi.Comm
	memory *launch.Memory
}

func (b *bench) printf(format string, args ...any) {
	if b.world.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}

type row struct {
	name  string
	calls int // in a round
	step  func(context.Context) error
}

// rows are in the order of peer.py. Those on the device first give it work, as a solver does.
func (b *bench) rows() []row {
	onDevice := func(size int) func(context.Context) error {
		buf, _ := b.memory.Slice(0, size)
		return func(ctx context.Context) error {
			return errors.Join(buf.Stream().Fill(buf, 0), gpumpi.Allreduce[float64](ctx, b.comm, mpi.Sum, buf, buf))
		}
	}
	return []row{
		{"Allreduce of 8 bytes", 2000, b.sum},
		{"the same with one rank busy for 2 ms", 10, func(ctx context.Context) error {
			for start := time.Now(); b.world.Rank() == 0 && time.Since(start) < work; {
			}
			return b.sum(ctx)
		}},
		{"Allreduce of 8 bytes on the device", 20, onDevice(8)},
		{"Allreduce of 64 MiB on the device", 1, onDevice(longSize)},
		{"two halos of 32 KiB", 20, b.exchangeHalos},
	}
}

func (b *bench) sum(ctx context.Context) error {
	total, err := mpi.Allreduce(ctx, b.world, mpi.Sum, 1.0)
	if err == nil && total[0] != float64(b.world.Size()) {
		return errors.New("the sum is wrong")
	}
	return err
}

func (b *bench) exchangeHalos(ctx context.Context) error {
	c := b.comm
	part := func(i int) *launch.Memory {
		view, _ := b.memory.Slice(i*haloSize, haloSize)
		return view
	}
	edges, _ := b.memory.Slice(0, 2*haloSize)
	err := edges.Stream().Fill(edges, 0)
	up, down := (c.Rank()+c.Size()-1)%c.Size(), (c.Rank()+1)%c.Size()
	for _, r := range []*gpumpi.Request{c.Irecv(part(2), up, 1), c.Irecv(part(3), down, 0), c.Isend(part(0), up, 0), c.Isend(part(1), down, 1)} {
		_, failure := r.Wait(ctx)
		err = errors.Join(err, failure)
	}
	return err
}

// median returns the time of one step, in the median of several rounds.
func (b *bench) median(ctx context.Context, r row) (time.Duration, error) {
	times := make([]time.Duration, 15)
	for i := range times {
		if err := b.world.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		for range r.calls {
			if err := r.step(ctx); err != nil {
				return 0, err
			}
		}
		times[i] = time.Since(start) / time.Duration(r.calls)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
