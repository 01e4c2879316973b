package gpuarray

import (
	"context"
	"fmt"
	"reflect"
)

// ArgMin returns the index of the least element, and of the first one if several
// are equal. If there is a NaN, it returns the index of the first. It fails for
// complex numbers, and with [ErrEmpty] for an empty array.
func (a *Array[T]) ArgMin(ctx context.Context) (int, error) { return a.argExtreme(ctx, OpArgMin) }

// ArgMax is like [Array.ArgMin] for the greatest element.
func (a *Array[T]) ArgMax(ctx context.Context) (int, error) { return a.argExtreme(ctx, OpArgMax) }

// ArgMinInto queues writing what ArgMin returns to dst, an array of one element.
func (a *Array[T]) ArgMinInto(ctx context.Context, dst *Array[int64]) error {
	return reduceIntoBy(ctx, a, OpArgMin, dst, a, a)
}

// ArgMaxInto queues writing what ArgMax returns to dst, an array of one element.
func (a *Array[T]) ArgMaxInto(ctx context.Context, dst *Array[int64]) error {
	return reduceIntoBy(ctx, a, OpArgMax, dst, a, a)
}

func (a *Array[T]) argExtreme(ctx context.Context, op Op) (int, error) {
	index, err := reduceBy[int64](ctx, a, op, a, a)
	return int(index), err
}

// The index breaks every tie, which makes better commutative.
const candidateSource = `struct Candidate {
  long long index;
  %s value;
  __device__ explicit operator long long() const { return index; }
};
__device__ inline Candidate better(Candidate a, Candidate b) {
  const bool earlier = b.index < a.index;
  if (a.value != a.value) return b.value != b.value && earlier ? b : a;
  return a.value %s b.value || (a.value == b.value && !earlier) ? a : b;
}`

func argExtremeProgram(name string, t dtype, op Op) (*program, error) {
	value, beats := t.name, "<"
	if value == "half" {
		value = "float"
	}
	if op == OpArgMax {
		beats = ">"
	}
	return ReductionSpec{
		Name: name, Params: fmt.Sprintf("const %s* x, const %[1]s* same", t.name), Preamble: fmt.Sprintf(candidateSource, value, beats),
		Map: "Candidate{i, x[i]}", Reduce: "better(a, b)", Neutral: "Candidate{0, same[0]}",
	}.program(dtype{goType: reflect.TypeFor[[2]int64](), name: "Candidate"}, dtypeOf[int64]())
}
