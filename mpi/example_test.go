package mpi_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/mpi"
)

func ExampleInit() {
	ctx := context.Background()
	job, err := mpi.Init(ctx, mpi.Config{})
	if err != nil {
		log.Print(err)
		mpi.Abandon(1)
		os.Exit(1)
	}
	world := job.World()

	greetings, err := world.Gather(ctx, fmt.Appendf(nil, "hello from rank %d", world.Rank()), 0)
	if err != nil {
		log.Fatal(err) // the launcher ends the other ranks
	}
	for _, greeting := range greetings {
		fmt.Println(string(greeting))
	}
	if err := job.Finalize(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleJoin() {
	var comm uintptr // from the host program: (uintptr_t)comm in C
	ctx := context.Background()
	job, err := mpi.Join(ctx, mpi.Config{}, comm)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ranks:", job.World().Size())
	if err := job.Finalize(ctx); err != nil { // the host's MPI goes on
		log.Fatal(err)
	}
}

func ExampleInspect() {
	info, err := mpi.Inspect(mpi.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.Version, "at", info.Path)
	if info.CUDA.Remedy != "" {
		fmt.Println("for CUDA support,", info.CUDA.Remedy)
	}
}
