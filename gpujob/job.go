// Package gpujob is the beginning and the end of a program that uses a GPU, alone
// or as a rank of an MPI job. [Start] reads the settings, starts MPI if there is a
// launcher, picks a device, and gives the compiler, the array engine and the GPU
// communicator. [Job.Close] ends them in the right order, and [Run] does both.
//
// Call [compiler.OfferWorker] at the top of main, so that NVRTC can use every core.
//
// A rank that fails never leaves the others waiting. What goes wrong in Start or
// [Job.CollectiveKernel] is an error on every rank. A failure of the program's
// own is passed to Close, which tells the other ranks if they are closing too,
// and otherwise has the launcher end them.
//
// A Job is safe for concurrent use, but all ranks must make its collective calls
// in the same order. MPI starts only once in a process, and so does a job that uses it.
package gpujob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Config adjusts a job, and must be the same on all ranks. The rest comes from
// the settings of package config.
type Config struct {
	// AlwaysMPI starts MPI even without a launcher, as a job of one rank, so that
	// the program can count on World and Comm.
	AlwaysMPI bool
	// Exclusive insists on a GPU for each rank. Otherwise the ranks of a node go
	// round its GPUs, and may share one.
	Exclusive bool
	// OptionalGPU lets a job start in which no rank has a GPU; see Job.NoGPU.
	OptionalGPU bool

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Job is what one process has of a job. Its fields must not be changed, and
// what they point to is closed by [Job.Close] only.
type Job struct {
	Settings config.Settings
	Compiler *compiler.Compiler
	Engine   *gpuarray.Engine

	Driver *launch.Driver
	// Device allocates from its pool; see [launch.Device.UsePool].
	Device *launch.Device
	// Stream is for the program's arrays and launches. Unlike the default stream,
	// with which it takes turns, it can be captured in a graph.
	Stream *launch.Stream
	// NoGPU says why Driver, Device, Stream and Comm are nil, if they are. Only
	// Config.OptionalGPU allows that.
	NoGPU error

	// World and Comm move host and device memory between the ranks. They are nil
	// if MPI was not started.
	World *mpi.Comm
	Comm  *gpumpi.Comm

	mpi *mpi.Job
	// A rank that fails begins to close while the others may be in any collective,
	// of the program or of this package. So each kind has a communicator of its own.
	control, closing *mpi.Comm
	policy           stall.Policy
	closed           atomic.Bool

	mu      sync.Mutex
	modules map[cache.Key]*launch.Module
}

// Run starts a job, calls work, and closes the job with work's error.
func Run(ctx context.Context, cfg Config, work func(context.Context, *Job) error) error {
	j, err := Start(ctx, cfg)
	if err != nil {
		return err
	}
	return j.Close(ctx, work(ctx, j))
}

// Start begins a job. Every rank must call it. If it fails on one rank it fails
// on all, and leaves nothing to close. A failure of one rank's settings, device or
// compiler is a [*compiler.RankError]. If the ranks cannot reach each other at all,
// it logs why and has the launcher end the job.
func Start(ctx context.Context, cfg Config) (*Job, error) {
	// Wrong settings are held back until MPI is up and all ranks can hear of them.
	settings, settingsErr := config.Read()
	j := &Job{Settings: settings, modules: make(map[cache.Key]*launch.Module), policy: stall.Policy{
		Warn: cmp.Or(settings.LockWait, compiler.DefaultLockWait), Limit: settings.Timeout, Log: settings.Logger(),
	}}
	ctx = stall.With(ctx, j.policy)
	if cfg.AlwaysMPI || mpi.Launched() {
		if err := j.startMPI(ctx); err != nil {
			return nil, errors.Join(settingsErr, err)
		}
	}
	if err := j.setUp(ctx, cfg, settingsErr); err != nil {
		return nil, j.Close(ctx, err)
	}
	return j, nil
}

func (j *Job) startMPI(ctx context.Context) (err error) {
	j.mpi, err = mpi.Init(ctx, mpi.Config{Library: j.Settings.MPILib})
	if err != nil {
		if mpi.Launched() {
			j.policy.Log.Error("ending the job", "error", err)
			mpi.Abandon(failureStatus)
		}
		return err
	}
	j.World = j.mpi.World()
	for _, dup := range []**mpi.Comm{&j.control, &j.closing} {
		if *dup, err = j.World.Dup(ctx); err != nil {
			return j.abort(err)
		}
	}
	return nil
}

// setUp makes the same collective calls on every rank, whatever fails on one.
func (j *Job) setUp(ctx context.Context, cfg Config, settingsErr error) (err error) {
	var node *mpi.Comm
	if j.control != nil {
		if node, err = j.control.Node(ctx); err != nil {
			return err
		}
	}
	deviceErr := j.openDevice(ctx, node, cfg)
	if err := j.agree(ctx, cmp.Or(settingsErr, deviceErr, j.openCompiler())); err != nil || j.control == nil {
		return err
	}
	if cfg.OptionalGPU {
		if err := j.checkAllOrNoGPUs(ctx); err != nil || j.NoGPU != nil {
			return err
		}
	}
	j.Comm, err = gpumpi.New(ctx, j.control, j.Device, gpumpi.Config{Path: gpumpi.Path(j.Settings.GPUPath), Logger: j.policy.Log})
	return err
}

// openDevice is collective over node, which is nil without MPI.
func (j *Job) openDevice(ctx context.Context, node *mpi.Comm, cfg Config) (err error) {
	var visible []*launch.Device
	j.Driver, j.NoGPU = launch.Open()
	if j.NoGPU == nil {
		visible = j.Driver.Devices()
	}
	switch {
	case cfg.Exclusive && node != nil:
		if j.Device, err = launch.Exclusive(ctx, node, visible); err != nil {
			return errors.Join(j.NoGPU, err)
		}
	case cfg.OptionalGPU && !cfg.Exclusive && errors.Is(j.NoGPU, launch.ErrNoDevice):
		return nil
	case j.NoGPU != nil:
		return j.NoGPU
	case node != nil:
		j.Device = j.Driver.ForRank(node.Rank())
	default:
		j.Device = visible[0]
	}
	j.Device.UsePool(true)
	j.Stream, err = j.Device.NewStream()
	return err
}

func (j *Job) openCompiler() error {
	cfg, err := j.Settings.Compiler()
	if err != nil {
		return err
	}
	if j.Compiler, err = compiler.New(cfg); err != nil {
		return err
	}
	j.Engine = gpuarray.NewEngine(j.Compiler)
	return nil
}

func (j *Job) checkAllOrNoGPUs(ctx context.Context) error {
	without, err := count(ctx, j.control, j.NoGPU != nil)
	if err != nil || without == 0 || without == j.Size() {
		return err
	}
	return fmt.Errorf("only %d of %d ranks have a GPU: %w", j.Size()-without, j.Size(), j.agree(ctx, j.NoGPU))
}

// Rank returns this process's number in the job, which is 0 without MPI.
func (j *Job) Rank() int {
	if j.World == nil {
		return 0
	}
	return j.World.Rank()
}

// Size returns the number of ranks, which is 1 without MPI.
func (j *Job) Size() int {
	if j.World == nil {
		return 1
	}
	return j.World.Size()
}
