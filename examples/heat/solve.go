package main

import (
	"context"
	"errors"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

const (
	alpha    = 0.2
	cellSize = 8
)

// strip is Strip<double> of kernels/strip.cuh.
type strip struct {
	cells         launch.Address
	rows, columns int32
}

// solve returns this rank's rows after the last step, each with its two border
// cells. What it puts on the device is freed when the driver is closed.
func solve(ctx context.Context, world *mpi.Comm, device *launch.Device, igniteArt, diffuseArt *compiler.Artifact, opts options) ([]byte, error) {
	ignite, err := load(device, igniteArt, igniteName)
	if err != nil {
		return nil, err
	}
	diffuse, err := load(device, diffuseArt, diffuseName)
	if err != nil {
		return nil, err
	}

	first := opts.size * world.Rank() / world.Size()
	rows := opts.size*(world.Rank()+1)/world.Size() - first
	rowSize := (opts.size + 2) * cellSize
	var buffers [2]*launch.Memory
	var strips [2]strip
	for i := range buffers {
		if buffers[i], err = device.Alloc((rows + 2) * rowSize); err != nil {
			return nil, err
		}
		if err := device.Stream().Fill(buffers[i], 0); err != nil {
			return nil, err
		}
		strips[i] = strip{buffers[i].Address(), int32(rows), int32(opts.size)}
	}

	shape := launch.Config{
		Grid:  launch.Dim{X: (opts.size + tile - 1) / tile, Y: (rows + tile - 1) / tile},
		Block: launch.Dim{X: tile, Y: tile},
	}
	if err := ignite.Launch(shape, strips[0], int32(first)); err != nil {
		return nil, err
	}
	for step := range opts.steps {
		now, next := step%2, 1-step%2
		if err := exchange(ctx, world, buffers[now], rows, rowSize); err != nil {
			return nil, err
		}
		if err := diffuse.Launch(shape, strips[next], strips[now], alpha); err != nil {
			return nil, err
		}
	}
	cells := make([]byte, (rows+2)*rowSize)
	err = device.Stream().Download(ctx, cells, buffers[opts.steps%2])
	return cells[rowSize : (rows+1)*rowSize], err
}

func load(device *launch.Device, artifact *compiler.Artifact, name string) (*launch.Kernel, error) {
	module, err := device.Load(artifact.Image)
	if err != nil {
		return nil, err
	}
	return module.Kernel(artifact.Symbols[name])
}

// exchange swaps the outermost rows with both neighbours, through the host.
// Package gpumpi does the same straight from device memory.
func exchange(ctx context.Context, world *mpi.Comm, m *launch.Memory, rows, rowSize int) error {
	sides := []struct{ rank, edge, halo int }{{world.Rank() - 1, 1, 0}, {world.Rank() + 1, rows, rows + 1}}
	// Even ranks begin with the rank below and odd ones with the rank above, so all pairs meet at once.
	if world.Rank()%2 == 0 {
		sides[0], sides[1] = sides[1], sides[0]
	}
	out, in := make([]byte, rowSize), make([]byte, rowSize)
	for _, side := range sides {
		if side.rank < 0 || side.rank == world.Size() {
			continue
		}
		edge, edgeErr := m.Slice(side.edge*rowSize, rowSize)
		halo, haloErr := m.Slice(side.halo*rowSize, rowSize)
		if err := errors.Join(edgeErr, haloErr); err != nil {
			return err
		}
		if err := m.Stream().Download(ctx, out, edge); err != nil {
			return err
		}
		arrival := world.Irecv(in, side.rank, 0)
		if err := world.Send(ctx, out, side.rank, 0); err != nil {
			return err
		}
		if _, err := arrival.Wait(ctx); err != nil {
			return err
		}
		if err := m.Stream().Upload(ctx, halo, in); err != nil {
			return err
		}
	}
	return nil
}
