// Heat solves the heat equation on a plate that is split over the ranks of an MPI
// job. The job compiles each of its two kernels once, and every rank runs them on
// its own GPU. Without a GPU it does everything but the launch.
//
//	mpirun -n 4 heat [-backend nvcc|nvrtc] [-size 512] [-steps 200] [-exclusive]
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpujob"
)

//go:embed kernels
var embedded embed.FS

const (
	igniteName  = "ignite<double>"
	diffuseName = "diffuse<double, 16>"
	tile        = 16
	defaultArch = "sm_90" // where there is no GPU to ask
)

type options struct {
	backend     string
	size, steps int
	exclusive   bool
}

func main() {
	compiler.OfferWorker()
	var opts options
	flag.StringVar(&opts.backend, "backend", "", "nvcc or nvrtc (default: nvcc if there is one)")
	flag.IntVar(&opts.size, "size", 512, "cells along each side of the plate")
	flag.IntVar(&opts.steps, "steps", 200, "time steps")
	flag.BoolVar(&opts.exclusive, "exclusive", false, "insist on a GPU for each rank")
	flag.Parse()

	cfg := gpujob.Config{AlwaysMPI: true, OptionalGPU: true, Exclusive: opts.exclusive}
	err := gpujob.Run(context.Background(), cfg, func(ctx context.Context, job *gpujob.Job) error { return run(ctx, job, opts) })
	if err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, job *gpujob.Job, opts options) error {
	if opts.size < job.Size() || opts.steps < 0 {
		return fmt.Errorf("-size must be at least the %d ranks, and -steps at least 0", job.Size())
	}
	sources, err := fs.Sub(embedded, "kernels")
	if err != nil {
		return err
	}
	arch, backend := defaultArch, compiler.Backend(opts.backend)
	if job.NoGPU == nil {
		arch = job.Device.Arch
	}
	ignite := compiler.Request{FS: sources, File: "ignite.cu", Names: []string{igniteName}, Arch: arch, Backend: backend}
	diffuse := compiler.Request{FS: sources, File: "diffuse.cu", Names: []string{diffuseName}, Arch: arch, Backend: backend}

	// One batch compiles both kernels at the same time, and reports where they came from.
	report, err := compiler.Collective(ctx, job.Compiler, job.World, compiler.Batch{Requests: []compiler.Request{ignite, diffuse}})
	if err != nil {
		return err
	}
	if err := report.Err(); err != nil {
		return err
	}
	if err := show(ctx, job, report); err != nil {
		return err
	}
	if job.NoGPU != nil {
		say(job.World, "no GPU, so everything but the launch was done (%v)", job.NoGPU)
		return nil
	}
	cells, err := solve(ctx, job, ignite, diffuse, opts)
	if err != nil {
		return err
	}
	return check(ctx, job.World, cells, opts)
}
