package gpuarray

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/kernelc/kernelc/launch"
)

// A Box is a rectangular part of an array that holds a grid, such as one face of a
// block. The fields have an entry for each of up to three dimensions, in the order
// of C and of MPI's subarrays: elements that differ only in the last index are
// neighbours in memory.
//
// The zero Box is a whole array with the Size of the other Box in a copy, which is
// how a buffer for a message is packed and unpacked.
type Box struct {
	Shape []int // the extents of the whole grid, whose product is the array's length
	Start []int // the index of the box's first element
	Size  []int // the extents of the box
}

// CopyBox queues copying the box from of src to the box to of a. Both boxes have the
// same Size. They may lie in the same grid, but must not overlap.
func (a *Array[T]) CopyBox(ctx context.Context, to Box, src *Array[T], from Box) error {
	others, err := operands("the destination", a, "the source", src)
	if err != nil {
		return fmt.Errorf("%s: %w", OpCopyBox, err)
	}
	to, from = to.orPacked(from), from.orPacked(to)
	if err := checkBoxes(to, a.memory, from, src.memory, sizeOf[T]()); err != nil {
		return fmt.Errorf("%s: %w", OpCopyBox, err)
	}
	s, size := a.memory.Stream(), in3D(to.Size, 1)
	n := size[0] * size[1] * size[2]
	k, err := a.kernels(ctx, OpCopyBox)
	if err != nil || n == 0 {
		return err
	}
	return ordered(s, others, func() error {
		return k.entries[""].Launch(grid(s, ceilDiv(n, blockThreads), blockThreads), int64(n), size[1], size[2], a, to.strides(), src, from.strides())
	})
}

func boxProgram(name string, t dtype) *program {
	return assemble(name, cudaSource("box.cuh"), entry{
		bounds: fmt.Sprint(blockThreads),
		params: fmt.Sprintf("long long n, long long rows, long long columns, %s* dst, kc::Strides to, const %[1]s* src, kc::Strides from", wordType(t.size())),
		call:   "kc::copy_box(n, rows, columns, dst, to, src, from)",
	})
}

// orPacked spells out the zero Box.
func (b Box) orPacked(other Box) Box {
	if len(b.Shape)+len(b.Start)+len(b.Size) > 0 {
		return b
	}
	return Box{Shape: other.Size, Start: make([]int, len(other.Size)), Size: other.Size}
}

func checkBoxes(to Box, dst *launch.Memory, from Box, src *launch.Memory, elementSize int) error {
	if err := errors.Join(to.check("the destination", dst.Size()/elementSize), from.check("the source", src.Size()/elementSize)); err != nil {
		return err
	}
	if !slices.Equal(to.Size, from.Size) {
		return fmt.Errorf("a box of size %v cannot be copied to one of size %v", from.Size, to.Size)
	}
	switch {
	case !dst.Overlaps(src):
		return nil
	case dst.Address() != src.Address() || !slices.Equal(to.Shape, from.Shape):
		return errors.New("the arrays overlap; they may only be the very same array, with one Shape")
	case to.meets(from):
		return fmt.Errorf("the boxes of size %v at %v and at %v overlap", to.Size, to.Start, from.Start)
	}
	return nil
}

// check reports whether the box lies within a grid that has length elements.
func (b Box) check(name string, length int) error {
	if dims := len(b.Shape); dims < 1 || dims > 3 || len(b.Start) != dims || len(b.Size) != dims {
		return fmt.Errorf("%s has Shape %v, Start %v and Size %v; all three need one, two or three entries alike", name, b.Shape, b.Start, b.Size)
	}
	product, overflow := uint(1), uint(0)
	for d, extent := range b.Shape {
		if b.Start[d] < 0 || b.Size[d] < 0 || b.Start[d] > extent || b.Size[d] > extent-b.Start[d] {
			return fmt.Errorf("%s has a box of size %v at %v, which is not within its shape %v", name, b.Size, b.Start, b.Shape)
		}
		high, low := bits.Mul(product, uint(extent))
		product, overflow = low, overflow|high
	}
	if overflow != 0 || product != uint(length) {
		return fmt.Errorf("%s has %d elements, which is not a grid of shape %v", name, length, b.Shape)
	}
	return nil
}

// meets reports whether two boxes of one size in one grid share an element.
func (b Box) meets(other Box) bool {
	for d, size := range b.Size {
		if max(b.Start[d], other.Start[d]) >= min(b.Start[d], other.Start[d])+size {
			return false
		}
	}
	return true
}

// strides is kc::Strides of cuda/box.cuh.
type strides struct{ first, plane, row int }

func (b Box) strides() strides {
	shape, start := in3D(b.Shape, 1), in3D(b.Start, 0)
	plane, row := shape[1]*shape[2], shape[2]
	return strides{start[0]*plane + start[1]*row + start[2], plane, row}
}

// in3D gives the dimensions that are missing in front a value.
func in3D(values []int, missing int) [3]int {
	all := [3]int{missing, missing, missing}
	copy(all[3-len(values):], values)
	return all
}
