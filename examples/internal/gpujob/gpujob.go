// Package gpujob is the beginning and the end that the gpumpi examples share.
package gpujob

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Main starts MPI, gives this rank a GPU, and calls work. An error ends the job.
func Main(work func(context.Context, *gpumpi.Comm, *launch.Device) error) {
	if err := run(context.Background(), work); err != nil {
		log.Print(err)
		mpi.Abandon(1) // other ranks may be waiting for this one to start MPI
		os.Exit(1)
	}
}

func run(ctx context.Context, work func(context.Context, *gpumpi.Comm, *launch.Device) error) error {
	settings, err := config.Read()
	if err != nil {
		return err
	}
	driver, err := launch.Open()
	if err != nil {
		return err
	}
	job, err := mpi.Init(ctx, mpi.Config{Library: settings.MPILib})
	if err != nil {
		return err
	}
	node, err := job.World().Node(ctx)
	if err != nil {
		return err
	}
	device := driver.ForRank(node.Rank())
	comm, err := gpumpi.New(ctx, job.World(), device, gpumpi.Config{Path: gpumpi.Path(settings.GPUPath), Logger: settings.Logger()})
	if err != nil {
		return err
	}
	if err := work(ctx, comm, device); err != nil {
		return err
	}
	// A CUDA-aware MPI uses the device until it ends, so the driver is closed last.
	return errors.Join(comm.Close(ctx), job.Finalize(ctx), driver.Close())
}
