package config_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/mpi"
)

func ExampleLoad() {
	cfg, err := config.Load()
	if err != nil {
		log.Fatal(err)
	}
	cfg.Jobs = 4 // A program has the last word.
	fmt.Println(cfg.CacheOnly)
}

// A rank whose settings are wrong still starts MPI, so that it can tell the others.
func ExampleRead() {
	settings, settingsErr := config.Read()
	job, err := mpi.Init(context.Background(), mpi.Config{Library: settings.MPILib})
	if err != nil {
		log.Fatal(err)
	}
	batch := compiler.Batch{Err: settingsErr} // For compiler.Collective.
	fmt.Println(job.World().Rank(), batch.Err)
}
