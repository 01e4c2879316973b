package gpuarray

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/launch"
)

// ScanSpec describes a prefix scan: a running sum, with any operator in place of +.
// Name and Preamble are as in [ElementwiseSpec].
type ScanSpec struct {
	Name     string
	Combine  string // of an earlier a and a later b, associative, such as "max(a, b)"
	Neutral  string // what Combine may take on either side without effect, such as "0"
	Preamble string

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Scan is a generated kernel for arrays of T. It belongs to no device or engine.
//
// Its order of operations is fixed by the index alone, so a call that is repeated
// gives the same bits.
type Scan[T Element] struct{ program *program }

// NewScan generates a kernel's source. Its C is first checked when it is run.
func NewScan[T Element](spec ScanSpec) (*Scan[T], error) {
	t := dtypeOf[T]()
	p, err := scanProgram(spec, t, t.name)
	if err != nil {
		return nil, err
	}
	return &Scan[T]{p}, nil
}

// Request returns what the scan compiles for an architecture, to compile it beforehand.
func (k *Scan[T]) Request(arch string) compiler.Request { return k.program.request(arch) }

// Inclusive queues setting dst[i] to the combination of src[0] to src[i]. The arrays
// have one length, and are either the very same or do not overlap.
func (k *Scan[T]) Inclusive(ctx context.Context, dst, src *Array[T]) error {
	return scan(ctx, k.program, dst, src, false)
}

// Exclusive is like Inclusive, but leaves src[i] out of dst[i]. dst[0] is Neutral.
func (k *Scan[T]) Exclusive(ctx context.Context, dst, src *Array[T]) error {
	return scan(ctx, k.program, dst, src, true)
}

// CumSum queues setting a[i] to the sum of src[0] to src[i], formed as by Sum. src
// may be a itself. For other prefix sums, see [Scan].
func (a *Array[T]) CumSum(ctx context.Context, src *Array[T]) error {
	p, err := a.program(OpCumSum)
	if err != nil {
		return err
	}
	return scan(ctx, p, a, src, false)
}

// scanProgram generates a scan of elements of type t that computes in the C type value.
func scanProgram(spec ScanSpec, t dtype, value string) (*program, error) {
	name := cmp.Or(spec.Name, "scan")
	if strings.Trim(name, identifierBytes) != "" {
		return nil, fmt.Errorf("%w: kernel name %q has more than letters, digits and _", compiler.ErrInvalid, name)
	}
	if spec.Combine == "" || spec.Neutral == "" {
		return nil, fmt.Errorf("%w: kernel %s needs Combine and Neutral", compiler.ErrInvalid, name)
	}
	quote := (&program{name: name}).quote
	code := fmt.Sprintf(`%s
struct Operation {
using Value = %s;
__device__ Value operator()(Value a, Value b) const { return (Value)(%s); }
__device__ static Value neutral() { return (Value)(%s); }
};
`, quote("Preamble", spec.Preamble), value, quote("Combine", spec.Combine), quote("Neutral", spec.Neutral))

	// All scans begin with the same include and no other, so they share its precompiled header.
	text := "#include <cub/warp/warp_scan.cuh>\n" + cudaSource("tickets.cuh", "scan.cuh") + prelude(tokenize(t.name+" "+code)) + code
	// On an H200, three blocks of this shape to a multiprocessor equal CUB's own scan.
	s := shape{threads: 256, unroll: 12, width: min(4, packBytes/t.size())}
	p := assemble(name, text, entry{
		bounds: fmt.Sprintf("%d, 3", s.threads),
		params: fmt.Sprintf("long long n, const %s* in, %[1]s* out, bool exclusive, kc::u64* state", t.name),
		call:   fmt.Sprintf("kc::scan<Operation, %d, %d, %d>(n, in, out, exclusive, state)", s.threads, s.unroll, s.width),
	})
	p.shape = s
	return p, nil
}

func scan[T Element](ctx context.Context, p *program, dst, src *Array[T], exclusive bool) error {
	others, err := operands("the output", dst, "the input", src)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", p.name, err)
	case dst.Len() != src.Len():
		return fmt.Errorf("%s: the output has %d elements, and the input has %d", p.name, dst.Len(), src.Len())
	case dst.memory.Overlaps(src.memory) && dst.memory.Address() != src.memory.Address():
		return fmt.Errorf("%s: the output overlaps the input; it may only be the very same array", p.name)
	}
	s, n := dst.memory.Stream(), dst.Len()
	k, err := dst.engine.kernels(ctx, p, s.Device())
	if err != nil || n == 0 {
		return err
	}
	tiles := ceilDiv(n, p.shape.tile())
	run := func(state launch.Buffer) error {
		return k.entries[""].Launch(grid(s, tiles, p.shape.threads), int64(n), src, dst, exclusive, state)
	}
	return ordered(s, others, func() error {
		if tiles == 1 {
			return run(nil)
		}
		// The ticket counter, and the tree of cuda/scan.cuh with 8 bytes for every 4 of a node.
		size := 8 + (tiles+tiles/31)*8*ceilDiv(sizeOf[T](), 4)
		return withTemporary(s, size, func(state *launch.Memory) error {
			if err := s.Fill(state, 0); err != nil {
				return err
			}
			return run(state)
		})
	})
}
