// Command allgatherv joins device arrays that have a different length on each
// rank: rank r brings r+1 floats, and every rank ends with all of them.
//
//	go build ./examples/allgatherv && mpirun -n 4 ./allgatherv
package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/examples/internal/gpujob"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/launch"
)

func main() { gpujob.Main(allgatherv) }

// pieceOf returns what a rank brings: 0; 10, 11; 20, 21, 22 and so on.
func pieceOf(rank int) []float32 {
	piece := make([]float32, rank+1)
	for i := range piece {
		piece[i] = float32(10*rank + i)
	}
	return piece
}

func allgatherv(ctx context.Context, comm *gpumpi.Comm, device *launch.Device) error {
	cfg, err := config.Load()
	if err != nil {
		return err
	}
	c, err := compiler.New(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	engine := gpuarray.NewEngine(c)
	defer engine.Close()

	var want []float32
	for rank := range comm.Size() {
		want = append(want, pieceOf(rank)...)
	}
	own, err := gpuarray.FromSlice(ctx, engine, device.Stream(), pieceOf(comm.Rank()))
	if err != nil {
		return err
	}
	defer own.Close()
	all, err := gpuarray.New[float32](engine, device.Stream(), len(want))
	if err != nil {
		return err
	}
	defer all.Close()

	if _, err := comm.Allgatherv(ctx, all, own); err != nil {
		return err
	}

	got, err := all.ToSlice(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("rank %d has %v, but should have %v", comm.Rank(), got, want)
	}
	left := (comm.Rank() + comm.Size() - 1) % comm.Size()
	fmt.Printf("rank %d has %v by %s: correct\n", comm.Rank(), got, comm.Path(left))
	return nil
}
