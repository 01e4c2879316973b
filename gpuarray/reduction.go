package gpuarray

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/launch"
)

// ReductionSpec describes a kernel that maps each index to a value and combines
// the values. Name, Params, Preamble, i and n are as in [ElementwiseSpec].
type ReductionSpec struct {
	Name     string
	Params   string // such as "const float* x, const float* y"
	Map      string // such as "x[i] * y[i]"
	Reduce   string // of a and b, associative and commutative, such as "a + b"
	Neutral  string // what Reduce may take in any number of times, such as "0"
	Preamble string

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Reduction is a generated kernel whose values and result have type R. It
// belongs to no device or engine.
//
// Its order of operations is fixed by the model of GPU and by the arrays' length
// and alignment, so a call that is repeated gives the same bits.
type Reduction[R Element] struct{ program *program }

// NewReduction generates a kernel's source. Its C is first checked by Run.
func NewReduction[R Element](spec ReductionSpec) (*Reduction[R], error) {
	p, err := spec.program(dtypeOf[R](), dtypeOf[R]())
	if err != nil {
		return nil, err
	}
	return &Reduction[R]{p}, nil
}

// results describes what a reduction computes.
type results struct {
	terms       int
	accumulated dtype // the type in which values are combined
	stored      dtype // the type in which the results are written
	gathers     bool  // Body or a Map uses an array at other indices than i, as a stencil does
}

func (spec ReductionSpec) program(accumulated, stored dtype) (*program, error) {
	terms := []Term{{Map: spec.Map, Reduce: spec.Reduce, Neutral: spec.Neutral}}
	return MultiReductionSpec{Name: spec.Name, Params: spec.Params, Terms: terms, Preamble: spec.Preamble}.program(accumulated, stored)
}

func (spec MultiReductionSpec) program(accumulated, stored dtype) (*program, error) {
	name, perIndex, once := cmp.Or(spec.Name, "reduction"), spec.Body, ""
	if len(spec.Terms) == 0 || len(spec.Terms) > maxTerms {
		return nil, fmt.Errorf("%w: kernel %s has %d terms, and needs from 1 to %d", compiler.ErrInvalid, name, len(spec.Terms), maxTerms)
	}
	for _, term := range spec.Terms {
		if term.Map == "" || term.Reduce == "" || term.Neutral == "" {
			return nil, fmt.Errorf("%w: kernel %s needs Map, Reduce and Neutral", compiler.ErrInvalid, name)
		}
		perIndex += "\n;" + term.Map
		once += "\n;" + term.Neutral
	}
	p, err := newProgram(name, spec.Params, spec.Preamble, perIndex+once, &results{terms: len(spec.Terms), accumulated: accumulated, stored: stored})
	if err != nil {
		return nil, err
	}
	used := tokenize(perIndex)
	p.result.gathers = slices.ContainsFunc(p.params, func(q param) bool { return q.array && !q.streamed && slices.Contains(used, q.name) })

	var b strings.Builder
	var maps, reduces, neutrals string
	for k, term := range spec.Terms {
		value := func(field, expression string) string {
			if len(spec.Terms) > 1 {
				field = fmt.Sprintf("Terms[%d].%s", k, field)
			}
			return fmt.Sprintf("(%s)(%s)", accumulated.name, p.quote(field, expression))
		}
		fmt.Fprintf(&b, "__device__ static %s kc_reduce%d(%[1]s a, %[1]s b) { return %[3]s; }\n", accumulated.name, k, value("Reduce", term.Reduce))
		maps += value("Map", term.Map) + ", "
		reduces += fmt.Sprintf("kc_reduce%d(a.at[%[1]d], b.at[%[1]d]), ", k)
		neutrals += value("Neutral", term.Neutral) + ", "
	}
	values := p.result.cType()
	fmt.Fprintf(&b, "__device__ static %s reduce(%[1]s a, %[1]s b) { return {{%s}}; }\n", values, reduces)
	fmt.Fprintf(&b, "__device__ static %s map(const long long i, const long long n, %s) {%s; return {{%s}}; }\n",
		values, p.declare(p.elementType), p.quote("Body", spec.Body), maps)
	fmt.Fprintf(&b, "__device__ static %s neutral(const long long n, %s) { return {{%s}}; }\n", values, p.declare(p.entryType), neutrals)
	p.generate(spec.Preamble, b.String())
	return p, nil
}

// cType is the type that holds one accumulated value for each term.
func (r *results) cType() string {
	return fmt.Sprintf("kc::Values<%s, %d>", r.accumulated.name, r.terms)
}

// Request returns what Run compiles for an architecture, to compile it beforehand.
func (k *Reduction[R]) Request(arch string) compiler.Request { return k.program.request(arch) }

// Run waits for the result, which for empty arrays is Neutral. The arguments are
// as for [Elementwise.Run]. It cannot be captured in a graph.
func (k *Reduction[R]) Run(ctx context.Context, args ...any) (R, error) {
	return reduce[R](ctx, k.program, args...)
}

// RunInto queues the kernel, which writes its result to dst, an array of one
// element. It waits for nothing, and can be captured in a graph.
func (k *Reduction[R]) RunInto(ctx context.Context, dst *Array[R], args ...any) error {
	return reduceInto(ctx, k.program, dst, args...)
}

// reduce returns the first bytes of a program's result.
func reduce[R Element](ctx context.Context, p *program, args ...any) (R, error) {
	var result [1]R
	err := reduceToHost(ctx, p, result[:], args)
	return result[0], err
}

func reduceToHost[R Element](ctx context.Context, p *program, dst []R, args []any) error {
	b, err := p.bind(args)
	if err != nil {
		return err
	}
	if b.stream.Capturing() {
		return fmt.Errorf("%s: bringing a result to the host %w; write it to an array, as RunInto and SumInto do", p.name, launch.ErrCapture)
	}
	k, err := b.engine.kernels(ctx, p, b.stream.Device())
	if err != nil {
		return err
	}
	box, err := b.engine.takeMailbox(b.stream.Device())
	if err != nil {
		return err
	}
	defer b.engine.returnMailbox(box)
	if err := box.expect(b.stream, func() error { return b.reduce(k, box.host) }); err != nil {
		return err
	}
	if err := box.written.Synchronize(ctx); err != nil {
		return err
	}
	box.busy = false
	copy(dst, launch.Elements[R](box.host))
	return nil
}

func reduceInto[R Element](ctx context.Context, p *program, dst *Array[R], args ...any) error {
	b, err := p.bind(args)
	if err != nil {
		return err
	}
	m := dst.Memory()
	switch err := usable("the array for the result", m); {
	case err != nil:
		return fmt.Errorf("%s: %w", p.name, err)
	case dst.Len() != p.result.terms:
		return fmt.Errorf("%s: the array for the result has %d elements, and needs %d", p.name, dst.Len(), p.result.terms)
	case m.Device() != b.stream.Device():
		return fmt.Errorf("%s: the array for the result is on %v, and the others on %v", p.name, m.Device(), b.stream.Device())
	case m.Stream() != b.stream && !slices.Contains(b.others, m.Stream()):
		b.others = append(b.others, m.Stream())
	}
	k, err := b.engine.kernels(ctx, p, b.stream.Device())
	if err != nil {
		return err
	}
	return b.reduce(k, dst.memory)
}

// reductionBlocks returns the size of a reduction's grid. Few blocks leave few
// partial results, but blocks that live long drift apart, and then no longer find
// each other's elements in the cache. That halves the speed of a stencil.
func (b *binding) reductionBlocks(k *kernels) int {
	const tilesPerGatheringBlock = 2
	most := k.resident
	if b.result.gathers {
		most = max(most, int(b.plan.tiles)/tilesPerGatheringBlock)
	}
	return min(max(int(b.plan.tiles), b.edgeBlocks(), 1), most)
}

// reduce queues a reduction whose results go to dst, which is device or pinned memory.
func (b *binding) reduce(k *kernels, dst any) error {
	blocks := b.reductionBlocks(k)
	return ordered(b.stream, b.others, func() error {
		if blocks == 1 {
			return b.launch(k, blocks, nil, dst)
		}
		return withTemporary(b.stream, blocks*b.result.terms*b.result.accumulated.size(), func(partials *launch.Memory) error {
			if err := b.launch(k, blocks, partials, dst); err != nil {
				return err
			}
			return k.entries[finishSuffix].Launch(grid(b.stream, 1, b.shape.threads), partials, int32(blocks), dst)
		})
	})
}
