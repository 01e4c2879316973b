package gpuarray

import (
	"context"
	"fmt"

	"github.com/kernelc/kernelc/compiler"
)

// Random chooses random numbers. Seed and Sequence select an endless row of them,
// and an array gets those from Offset on. So ranks that each pass the index at which
// their part begins fill a distributed array with the same numbers, however it is split.
//
// Nothing is remembered between calls: for new numbers, change Sequence.
type Random struct {
	Seed     uint64
	Sequence uint64 // such as the number of a time step
	Offset   int    // in elements

	_ [0]func() // leaves room for fields that cannot be compared
}

// FillUniform queues setting the elements to uniform random numbers: integers over
// their type's whole range, and floats and both parts of complex numbers in [0, 1).
func (a *Array[T]) FillUniform(ctx context.Context, r Random) error {
	return a.random(ctx, OpUniform, r)
}

// FillNormal queues setting floats, and both parts of complex numbers, to normal random
// numbers with mean 0 and variance 1. It fails for integers.
func (a *Array[T]) FillNormal(ctx context.Context, r Random) error { return a.random(ctx, OpNormal, r) }

// Of cuRAND only the generator is used. Its own conversions give (0, 1], and may
// change from one version to the next.
const includePhilox = `#if __has_include(<curand_philox4x32_x.h>)
#include <curand_philox4x32_x.h>
#else
#error "random numbers need cuRAND's headers, which this CUDA toolkit lacks: install the package libcurand-dev (conda, Debian), libcurand-devel (Red Hat) or nvidia-curand (pip)"
#endif
`

// part returns the type of which an element is made, and how many of it one has.
func (t dtype) part() (part dtype, count int) {
	switch t.name {
	case "complex<float>":
		return dtypeOf[float32](), 2
	case "complex<double>":
		return dtypeOf[float64](), 2
	}
	return t, 1
}

func randomProgram(name string, t dtype, normal bool) (*program, error) {
	distribution := "Uniform"
	switch {
	case normal && t.isInteger():
		return nil, fmt.Errorf("%w: integers have no normal distribution", compiler.ErrInvalid)
	case normal:
		distribution = "Normal"
	case t.isInteger():
		distribution = "Bits"
	}
	part, _ := t.part()
	return assemble(name, includePhilox+prelude([]string{part.name})+cudaSource("random.cuh"), entry{
		bounds: fmt.Sprint(blockThreads),
		params: "long long n, " + part.name + "* out, kc::u64 seed, kc::u64 sequence, kc::u64 first",
		call:   "kc::random<kc::" + distribution + ">(n, out, seed, sequence, first)",
	}), nil
}

func (a *Array[T]) random(ctx context.Context, op Op, r Random) error {
	if err := usable("the array", a.Memory()); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	if r.Offset < 0 {
		return fmt.Errorf("%s: the offset %d is negative", op, r.Offset)
	}
	k, err := a.kernels(ctx, op)
	if err != nil || a.Len() == 0 {
		return err
	}
	// A thread makes a group of parts out of 16 random bytes, of which a part takes at least 4.
	part, count := dtypeOf[T]().part()
	n, first, group := a.Len()*count, uint64(r.Offset)*uint64(count), 16/max(part.size(), 4)
	threads := ceilDiv(int(first%uint64(group))+n, group)
	return k.entries[""].Launch(grid(a.memory.Stream(), ceilDiv(threads, blockThreads), blockThreads), int64(n), a, r.Seed, r.Sequence, first)
}
