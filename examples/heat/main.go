// Heat solves the heat equation on a plate that is split over the ranks of an MPI
// job. The job compiles each of its two kernels once, and every rank runs them on
// its own GPU. Without a GPU it does everything but the launch.
//
//	mpirun -n 4 heat [-backend nvcc|nvrtc] [-size 512] [-steps 200] [-exclusive]
package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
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
	var opts options
	flag.StringVar(&opts.backend, "backend", "", "nvcc or nvrtc (default: nvcc if there is one)")
	flag.IntVar(&opts.size, "size", 512, "cells along each side of the plate")
	flag.IntVar(&opts.steps, "steps", 200, "time steps")
	flag.BoolVar(&opts.exclusive, "exclusive", false, "insist on a GPU for each rank")
	flag.Parse()

	ctx := context.Background()
	// Wrong settings are held back until MPI is up and all ranks can hear of them.
	settings, settingsErr := config.Read()
	job, err := mpi.Init(ctx, mpi.Config{Library: settings.MPILib})
	if err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		mpi.Abandon(1)
		os.Exit(1)
	}
	err = run(ctx, job.World(), opts, settings, settingsErr)
	if err != nil && !errors.Is(err, errReported) {
		// Only this rank knows, and the others would wait for it.
		fmt.Fprintf(os.Stderr, "heat: rank %d: %v\n", job.World().Rank(), err)
		_ = job.Abort(1)
	}
	if errors.Join(err, job.Finalize(ctx)) != nil {
		os.Exit(1)
	}
}

// errReported is a failure that has been printed and leaves no rank waiting.
var errReported = errors.New("failed")

func run(ctx context.Context, world *mpi.Comm, opts options, settings config.Settings, setupErr error) error {
	if opts.size < world.Size() || opts.steps < 0 {
		setupErr = fmt.Errorf("-size must be at least the %d ranks, and -steps at least 0", world.Size())
	}
	driver, gpuErr := launch.Open()
	if gpuErr == nil {
		defer driver.Close()
	}
	device, err := chooseDevice(ctx, world, driver, opts.exclusive)
	arch := defaultArch
	if device != nil {
		arch = device.Arch
	}
	c, compilerErr := newCompiler(settings)
	if compilerErr == nil {
		defer c.Close()
	}

	report, err := compile(ctx, c, world, arch, compiler.Backend(opts.backend), cmp.Or(setupErr, err, compilerErr))
	if err != nil {
		return err
	}
	withGPU, err := show(ctx, world, device, report)
	switch {
	case err != nil:
		return err
	case withGPU == 0:
		say(world, "no GPU, so everything but the launch was done (%v)", gpuErr)
		return nil
	case withGPU < world.Size():
		return fail(world, fmt.Errorf("only %d of %d ranks have a GPU", withGPU, world.Size()))
	}
	cells, err := solve(ctx, world, device, report.Results[0].Artifact, report.Results[1].Artifact, opts)
	if err != nil {
		return err
	}
	return check(ctx, world, cells, opts)
}

// chooseDevice returns nil for a rank that has no GPU and need not have one.
func chooseDevice(ctx context.Context, world *mpi.Comm, driver *launch.Driver, exclusive bool) (*launch.Device, error) {
	node, err := world.Node(ctx)
	switch {
	case err != nil:
		return nil, err
	case exclusive && driver == nil:
		return launch.Exclusive(ctx, node, nil)
	case exclusive:
		return launch.Exclusive(ctx, node, driver.Devices())
	case driver == nil:
		return nil, nil
	}
	return driver.ForRank(node.Rank()), nil
}

func newCompiler(settings config.Settings) (*compiler.Compiler, error) {
	cfg, err := settings.Compiler()
	if err != nil {
		return nil, err
	}
	return compiler.New(cfg)
}

// compile gets both kernels on every rank, or else fails on every rank. A rank
// that has already failed takes part too, and so tells the others.
func compile(ctx context.Context, c *compiler.Compiler, world *mpi.Comm, arch string, backend compiler.Backend, earlier error) (*compiler.Report, error) {
	sources, err := fs.Sub(embedded, "kernels")
	if err != nil {
		return nil, err
	}
	report, err := compiler.Collective(ctx, c, world, compiler.Batch{Err: earlier, Requests: []compiler.Request{
		{FS: sources, File: "ignite.cu", Names: []string{igniteName}, Arch: arch, Backend: backend},
		{FS: sources, File: "diffuse.cu", Names: []string{diffuseName}, Arch: arch, Backend: backend},
	}})
	if err != nil {
		return nil, err
	}
	for _, failure := range report.Failures {
		err = fail(world, failure)
	}
	return report, err
}
