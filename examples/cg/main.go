// Cg solves Poisson's equation on a cube by conjugate gradients, and checks the
// solution on the CPU. Alone, it keeps all scalars on the GPU and replays its
// iterations as a CUDA graph. Under MPI, each rank has a slab of the cube.
//
//	[mpirun -n 4] cg [-size 64] [-tolerance 1e-8] [-iterations 10000] [-solves 1]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpujob"
)

type options struct {
	size, iterations, solves int
	tolerance                float64
}

func main() {
	compiler.OfferWorker()
	var opts options
	flag.IntVar(&opts.size, "size", 64, "points along each side of the cube")
	flag.Float64Var(&opts.tolerance, "tolerance", 1e-8, "stop at this residual, relative to the first")
	flag.IntVar(&opts.iterations, "iterations", 10000, "stop after this many, rounded up to tens")
	flag.IntVar(&opts.solves, "solves", 1, "solve this often, and give the median time")
	flag.Parse()
	log.SetFlags(0)
	err := gpujob.Run(context.Background(), gpujob.Config{}, func(ctx context.Context, job *gpujob.Job) error { return run(ctx, job, opts) })
	if err != nil {
		log.Fatal("cg: ", err)
	}
}

func run(ctx context.Context, job *gpujob.Job, opts options) error {
	const largest = 1280 // the kernels count a slab's points in 32 bits
	if opts.size < job.Size() || opts.size > largest || opts.iterations < 1 || opts.solves < 1 {
		return fmt.Errorf("-size must be from the %d ranks to %d, and -iterations and -solves at least 1", job.Size(), largest)
	}
	s, err := newSolver(ctx, job, opts.size)
	if err != nil {
		return err
	}
	var last outcome
	var times []time.Duration
	for range opts.solves {
		if last, err = s.solve(ctx, opts); err != nil {
			return err
		}
		times = append(times, last.elapsed/time.Duration(last.iterations))
	}
	x, err := s.gather(ctx)
	if err != nil || job.Rank() != 0 {
		return err
	}
	if err := check(x, opts.size, last.residual); err != nil {
		return err
	}
	verdict := "correct"
	if last.residual > opts.tolerance {
		verdict = "correct so far"
	}
	slices.Sort(times)
	fmt.Printf("%s: size %d, ranks %d, iterations %d, residual %.4e, %.1f us each\n",
		verdict, opts.size, job.Size(), last.iterations, last.residual, times[len(times)/2].Seconds()*1e6)
	return nil
}
