package gpuarray

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/kernelc/kernelc/compiler"
)

// ErrEmpty is the error of Min and Max for an array without elements.
var ErrEmpty = errors.New("the array is empty")

// An Op names the kernel behind one of [Array]'s methods.
type Op string

// The built-in kernels.
const (
	OpFill      Op = "fill"
	OpArange    Op = "arange"
	OpSum       Op = "sum"
	OpDot       Op = "dot"
	OpMin       Op = "min"
	OpMax       Op = "max"
	OpArgMin    Op = "argmin"
	OpArgMax    Op = "argmax"
	OpCumSum    Op = "cumsum"
	OpSort      Op = "sort"
	OpSortByKey Op = "sort_by_key" // of the keys' type, for values of any type
	OpUniform   Op = "uniform"
	OpNormal    Op = "normal"
	OpCopyBox   Op = "copy_box"
)

func (op Op) findsExtreme() bool {
	return op == OpMin || op == OpMax || op == OpArgMin || op == OpArgMax
}

// Requests returns what the given methods of Array[T] compile for an
// architecture, to compile it beforehand.
func Requests[T Element](arch string, ops ...Op) ([]compiler.Request, error) {
	var requests []compiler.Request
	for _, op := range ops {
		p, err := op.program(dtypeOf[T]())
		if err != nil {
			return nil, err
		}
		requests = append(requests, p.request(arch))
	}
	return requests, nil
}

func (op Op) program(t dtype) (*program, error) {
	if op.findsExtreme() && t.isComplex() {
		return nil, fmt.Errorf("%w: complex numbers have no %s", compiler.ErrInvalid, op)
	}
	name := string(op) + "_" + strings.ToLower(t.goType.Name())
	expand := strings.NewReplacer("$T", t.name, "$S", t.sum, "$W", t.wide).Replace
	sum, _ := dtypeNamed(t.sum)
	extreme := func(less string) (*program, error) {
		compared := t
		if t.name == "half" {
			compared = sum
		}
		return ReductionSpec{Name: name, Params: expand("const $T* x, const $T* same"),
			Map: "x[i]", Reduce: less + " || a != a ? a : b", Neutral: "same[0]"}.program(compared, t)
	}
	switch op {
	case OpFill:
		return elementwiseProgram(ElementwiseSpec{Name: name, Params: expand("$T* x, $T value"), Body: "x[i] = value"})
	case OpArange:
		return elementwiseProgram(ElementwiseSpec{Name: name, Params: expand("$T* x, $T start, $T step"),
			Body: expand("x[i] = ($T)(($W)start + ($W)step * ($W)i)")})
	case OpSum:
		return ReductionSpec{Name: name, Params: expand("const $T* x"), Map: "x[i]", Reduce: "a + b", Neutral: "0"}.program(sum, t)
	case OpDot:
		return ReductionSpec{Name: name, Params: expand("const $T* x, const $T* y"),
			Map: expand("($S)x[i] * ($S)y[i]"), Reduce: "a + b", Neutral: "0"}.program(sum, t)
	case OpMin:
		return extreme("a < b")
	case OpMax:
		return extreme("a > b")
	case OpArgMin, OpArgMax:
		return argExtremeProgram(name, t, op)
	case OpCumSum:
		return scanProgram(ScanSpec{Name: name, Combine: "a + b", Neutral: "0"}, t, t.sum)
	case OpSort, OpSortByKey:
		return sortProgram(name, t, op == OpSortByKey)
	case OpUniform, OpNormal:
		return randomProgram(name, t, op == OpNormal)
	case OpCopyBox:
		return boxProgram(name, t), nil
	}
	return nil, fmt.Errorf("%w: there is no operation %q", compiler.ErrInvalid, op)
}

// builtin is the key under which an engine keeps a generated program.
type builtin struct {
	op      Op
	element reflect.Type
}

func (a *Array[T]) program(op Op) (*program, error) {
	if op.findsExtreme() && a.Len() == 0 {
		return nil, fmt.Errorf("%s: %w", op, ErrEmpty)
	}
	key := builtin{op, reflect.TypeFor[T]()}
	if p, ok := a.engine.builtins.Load(key); ok {
		return p.(*program), nil
	}
	p, err := op.program(dtypeOf[T]())
	if err == nil {
		a.engine.builtins.Store(key, p)
	}
	return p, err
}

// kernels returns the entry points of a built-in kernel, on the array's device.
func (a *Array[T]) kernels(ctx context.Context, op Op) (*kernels, error) {
	p, err := a.program(op)
	if err != nil {
		return nil, err
	}
	return a.engine.kernels(ctx, p, a.memory.Stream().Device())
}

func (a *Array[T]) run(ctx context.Context, op Op, args ...any) error {
	p, err := a.program(op)
	if err != nil {
		return err
	}
	return p.run(ctx, args...)
}

// reduceBy is reduce for one of a's built-in kernels.
func reduceBy[R, T Element](ctx context.Context, a *Array[T], op Op, args ...any) (R, error) {
	p, err := a.program(op)
	if err != nil {
		return 0, err
	}
	return reduce[R](ctx, p, args...)
}

func reduceIntoBy[R, T Element](ctx context.Context, a *Array[T], op Op, dst *Array[R], args ...any) error {
	p, err := a.program(op)
	if err != nil {
		return err
	}
	return reduceInto(ctx, p, dst, args...)
}

// Fill queues setting every element to value.
func (a *Array[T]) Fill(ctx context.Context, value T) error { return a.run(ctx, OpFill, a, value) }

// Arange queues setting element i to start + i*step. Integers wrap as in Go.
func (a *Array[T]) Arange(ctx context.Context, start, step T) error {
	return a.run(ctx, OpArange, a, start, step)
}

// Sum returns the sum of the elements. Integers wrap as in Go, and float16 is
// added up in float32. For a wider result, use a [Reduction].
func (a *Array[T]) Sum(ctx context.Context) (T, error) { return reduceBy[T](ctx, a, OpSum, a) }

// Dot returns the sum of a[i] * b[i], formed as by Sum. Neither is conjugated.
func (a *Array[T]) Dot(ctx context.Context, b *Array[T]) (T, error) {
	return reduceBy[T](ctx, a, OpDot, a, b)
}

// Min returns the least element, or NaN if there is one. It fails for complex numbers.
func (a *Array[T]) Min(ctx context.Context) (T, error) { return reduceBy[T](ctx, a, OpMin, a, a) }

// Max returns the greatest element, or NaN if there is one. It fails for complex numbers.
func (a *Array[T]) Max(ctx context.Context) (T, error) { return reduceBy[T](ctx, a, OpMax, a, a) }

// SumInto queues writing what Sum returns to dst, an array of one element.
func (a *Array[T]) SumInto(ctx context.Context, dst *Array[T]) error {
	return reduceIntoBy(ctx, a, OpSum, dst, a)
}

// DotInto queues writing what Dot returns to dst, an array of one element.
func (a *Array[T]) DotInto(ctx context.Context, dst, b *Array[T]) error {
	return reduceIntoBy(ctx, a, OpDot, dst, a, b)
}

// MinInto queues writing what Min returns to dst, an array of one element.
func (a *Array[T]) MinInto(ctx context.Context, dst *Array[T]) error {
	return reduceIntoBy(ctx, a, OpMin, dst, a, a)
}

// MaxInto queues writing what Max returns to dst, an array of one element.
func (a *Array[T]) MaxInto(ctx context.Context, dst *Array[T]) error {
	return reduceIntoBy(ctx, a, OpMax, dst, a, a)
}
