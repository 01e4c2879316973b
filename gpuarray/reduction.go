package gpuarray

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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
	p, err := reductionProgram(spec, dtypeOf[R]())
	if err != nil {
		return nil, err
	}
	return &Reduction[R]{p}, nil
}

func reductionProgram(spec ReductionSpec, result dtype) (*program, error) {
	name := cmp.Or(spec.Name, "reduction")
	if spec.Map == "" || spec.Reduce == "" || spec.Neutral == "" {
		return nil, fmt.Errorf("%w: kernel %s needs Map, Reduce and Neutral", compiler.ErrInvalid, name)
	}
	p, err := newProgram(name, spec.Params, spec.Preamble, spec.Map+"\n;"+spec.Neutral, &result)
	if err != nil {
		return nil, err
	}
	function := func(head, field, expression string) string {
		return fmt.Sprintf("__device__ static %s %s { return (%[1]s)(%[3]s); }\n", result.name, head, p.quote(field, expression))
	}
	p.generate(spec.Preamble,
		function("map(const long long i, const long long n, "+p.declare(p.elementType)+")", "Map", spec.Map)+
			function(fmt.Sprintf("reduce(%s a, %[1]s b)", result.name), "Reduce", spec.Reduce)+
			function("neutral(const long long n, "+p.declare(p.entryType)+")", "Neutral", spec.Neutral))
	return p, nil
}

// Request returns what Run compiles for an architecture, to compile it beforehand.
func (k *Reduction[R]) Request(arch string) compiler.Request { return k.program.request(arch) }

// Run waits for the result, which for empty arrays is Neutral. The arguments are
// as for [Elementwise.Run].
func (k *Reduction[R]) Run(ctx context.Context, args ...any) (R, error) {
	return reduce[R](ctx, k.program, args...)
}

// reduce returns the result's first bytes: of a wider integer, the low ones.
func reduce[R Element](ctx context.Context, p *program, args ...any) (result R, err error) {
	b, err := p.bind(args)
	if err != nil {
		return result, err
	}
	device := b.stream.Device()
	k, err := b.engine.kernels(ctx, p, device)
	if err != nil {
		return result, err
	}
	s, err := b.engine.takeScratch(device)
	if err != nil {
		return result, err
	}
	defer b.engine.returnScratch(s)
	if err = s.run(b, k, args); err == nil {
		err = s.done.Synchronize(ctx)
	}
	if err != nil {
		return result, err
	}
	s.busy = false
	return launch.Elements[R](s.host)[0], nil
}

const maxPartials = 1 << 14

// A scratch is the memory that one reduction needs while it runs.
type scratch struct {
	partials *launch.Memory
	host     *launch.Pinned
	done     *launch.Event
	// busy says that a call which was cancelled may have left work that uses the memory.
	busy bool
}

// run has the last kernel write the result to the host, since a copy would add
// ten microseconds.
func (s *scratch) run(b *binding, k *kernels, args []any) error {
	if s.busy {
		if err := b.stream.Wait(s.done); err != nil {
			return err
		}
	}
	s.busy = true
	blocks := min(max(int(b.plan.tiles), b.edgeBlocks(), 1), k.resident, maxPartials)
	args = append([]any{s.partials}, args...)
	if blocks == 1 {
		args[0] = s.host
	}
	err := b.launch(k, blocks, args)
	if err == nil && blocks > 1 {
		err = k.finish.Launch(b.config(1), s.partials, int32(blocks), s.host)
	}
	return errors.Join(err, b.stream.Record(s.done))
}

func (e *Engine) takeScratch(d *launch.Device) (s *scratch, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, errEngineClosed
	}
	if idle := e.idle[d]; len(idle) > 0 {
		e.idle[d] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	s = new(scratch)
	if s.partials, err = d.Alloc(maxPartials * packBytes); err != nil {
		return nil, err
	}
	e.closers = append(e.closers, s.partials.Close)
	if s.host, err = d.AllocPinned(packBytes); err != nil {
		return nil, err
	}
	e.closers = append(e.closers, s.host.Close)
	if s.done, err = d.NewEvent(); err != nil {
		return nil, err
	}
	e.closers = append(e.closers, s.done.Close)
	return s, nil
}

func (e *Engine) returnScratch(s *scratch) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if d := s.partials.Device(); !e.closed {
		e.idle[d] = append(e.idle[d], s)
	}
}
