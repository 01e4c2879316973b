package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/search"
	"github.com/kernelc/kernelc/launch"
)

// A Bench says how the variants are run and checked for one problem.
type Bench struct {
	Problem Problem
	// Shape returns a variant's grid, block and shared memory. Its stream is ignored.
	Shape func(Variant) launch.Config
	// Launch queues a candidate in the stream of its Config, and does not wait for it.
	// It is not told the variant, since those with the same code and shape are timed once.
	Launch func(Candidate) error

	// Outputs are the buffers that are checked, of which there is one at least, and Inputs
	// all others that a variant might change. Both get their first content back before
	// every launch and at the end, from copies that take as much device memory again.
	Inputs  []launch.Buffer
	Outputs []Output
	// Reference is a variant whose outputs are right. Its defines are those of the space, with
	// any values, and what it leaves unsaid is as in the first variant of the space.
	Reference *Variant
	// ReferenceFunc, in place of Reference, leaves the right content in the outputs.
	ReferenceFunc func(context.Context) error

	// MaxVariants and MaxTime, if set, bound the search, which is then guided by the times
	// so far. Without them a space of up to 10,000 variants is searched whole, and a
	// larger one gets 1,000.
	MaxVariants int
	MaxTime     time.Duration
	// WarmL2 leaves out the emptying of the L2 cache before each timed launch.
	WarmL2 bool
	// Timeout is how long a launch may take before it counts as endless: by default 10 seconds.
	Timeout time.Duration
	// Tag stands for what the cache cannot see: the functions above and the buffers'
	// content. Change it with them, and the search is made again.
	Tag string
	// Progress, if set, is told of each variant once. In a job that happens on the first
	// rank with each model of GPU. Calls never overlap.
	Progress func(Trial)
}

// A Candidate is a variant that has been loaded.
type Candidate struct {
	Module *launch.Module
	Kernel *launch.Kernel
	Config launch.Config
}

// An Output is a buffer that is compared with the reference's.
type Output struct {
	Buffer launch.Buffer
	// Type is that of its elements, such as "float32" or "bfloat16". A [launch.TypedBuffer]
	// of Go's own numbers needs none.
	Type string
	// Tolerance, if set, replaces the type's.
	Tolerance *Tolerance
}

// A Tolerance lets an element differ from the reference's by Absolute + Relative*|reference|.
type Tolerance struct{ Relative, Absolute float64 }

// A Trial is what a search found out about one variant.
type Trial struct {
	Variant Variant
	// Rejected is empty, or says why the variant cannot win. It then begins with "not compiled",
	// "does not fit", "wrong", "faulted", "hung" or "put off".
	Rejected string
	Time     time.Duration
	// SharedBytes counts static and dynamic shared memory.
	Registers, SharedBytes, SpilledBytes int
}

func trialOf(t record.Trial) Trial {
	trial := Trial{Variant: variantOf(t.Variant), Time: t.Best(), Registers: t.Registers, SharedBytes: t.Shared, SpilledBytes: t.Spilled}
	if t.Status != record.Timed {
		trial.Rejected = fmt.Sprintf("%s: %s", t.Status, t.Reason)
	}
	return trial
}

// Search returns the fastest variant whose outputs are right, and stores the choice. If a
// search with this bench and as large a budget is stored, it returns that at once. One
// that was interrupted, or whose space has grown, measures only what is new.
func (t *Tuner) Search(ctx context.Context, bench Bench) (*Choice, error) {
	return t.search(ctx, search.Alone(t.compiler), &bench)
}

// Collective is Search for the ranks of a job, which must all call it. The nodes divide
// the compiles, and the GPUs of each model divide the timings. All ranks with one model
// get the same choice: that for the problem of the first of them.
//
// If it fails on one rank it fails on all, on the others with a *compiler.RankError.
func Collective[C compiler.Communicator[C]](ctx context.Context, t *Tuner, comm C, bench Bench) (*Choice, error) {
	ctx = stall.With(ctx, record.InternalsOf(t.compiler).RankPolicy())
	return t.search(ctx, search.Together(t.compiler, comm), &bench)
}

func (t *Tuner) search(ctx context.Context, team search.Team, b *Bench) (*Choice, error) {
	q, questionErr := t.question(b.Problem)
	setup, setupErr := b.setup(t.device)
	bench := measure.NewBench(setup)
	q.Setup, q.Budget = b.digest(setup), record.Effort{Variants: b.MaxVariants, Time: b.MaxTime}
	task := search.Task{
		Question: q, Device: t.device.UUID, Bench: bench,
		Shape: func(v record.Variant, _ bool) (measure.Shape, error) {
			return measure.Shape{Config: b.Shape(variantOf(v))}, nil
		},
		// A rank that measures nothing may share its GPU with one that does.
		Err: cmp.Or(questionErr, errs.Invalid(setupErr), t.device.Synchronize()),
	}
	if b.Reference != nil {
		task.Reference = new(b.Reference.stored())
		task.Err = cmp.Or(task.Err, errs.Invalid(t.set.CheckReference(task.Reference)))
	}
	if b.Progress != nil {
		task.Progress = func(p search.Progress) { b.Progress(trialOf(p.Latest)) }
	}
	answer, err := search.Run(ctx, t.compiler, team, task)
	if err := errors.Join(err, bench.Close()); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.recent)
	return new(choiceOf(answer)), nil
}

func (b *Bench) setup(device *launch.Device) (measure.Setup, error) {
	setup := measure.Setup{Device: device, Reference: b.ReferenceFunc, WarmL2: b.WarmL2, Timeout: b.Timeout}
	setup.Launch = func(module *launch.Module, kernel *launch.Kernel, shape measure.Shape) error {
		return b.Launch(Candidate{module, kernel, shape.Config})
	}
	switch {
	case b.Shape == nil || b.Launch == nil:
		return setup, errors.New("a bench needs Shape and Launch")
	case len(b.Outputs) == 0:
		return setup, errors.New("a bench needs an output to check")
	case (b.Reference == nil) == (b.ReferenceFunc == nil):
		return setup, errors.New("a bench needs either Reference or ReferenceFunc")
	case b.MaxVariants < 0 || b.MaxTime < 0 || b.Timeout < 0:
		return setup, errors.New("MaxVariants, MaxTime and Timeout cannot be negative")
	}
	for i, in := range b.Inputs {
		memory, err := memoryOn(device, in)
		if err != nil {
			return setup, fmt.Errorf("input %d: %w", i, err)
		}
		setup.Inputs = append(setup.Inputs, memory)
	}
	for i, out := range b.Outputs {
		output, err := out.on(device)
		output.Name = fmt.Sprint("output ", i)
		if err != nil {
			return setup, fmt.Errorf("%s: %w", output.Name, err)
		}
		setup.Outputs = append(setup.Outputs, output)
	}
	return setup, nil
}

func memoryOn(device *launch.Device, b launch.Buffer) (*launch.Memory, error) {
	if b == nil || b.Memory() == nil || b.Memory().Device() != device {
		return nil, fmt.Errorf("it is nil, or not on %v", device)
	}
	return b.Memory(), b.Memory().Err()
}

func (o Output) on(device *launch.Device) (output measure.Output, err error) {
	if output.Memory, err = memoryOn(device, o.Buffer); err != nil {
		return output, err
	}
	if typed, ok := o.Buffer.(launch.TypedBuffer); ok && o.Type == "" {
		element := typed.ElementType()
		if o.Type = element.Name(); element.PkgPath() != "" || o.Type == "int" { // Go's int is not C's
			o.Type = ""
		}
	}
	if output.Type, err = measure.ParseType(o.Type); err != nil {
		return output, fmt.Errorf("set its Type: %w", err)
	}
	if size := output.Memory.Size(); size == 0 || size%output.Type.Size != 0 {
		return output, fmt.Errorf("its %d bytes are not one or more elements of %s", size, o.Type)
	}
	if output.Tolerance = (*measure.Tolerance)(o.Tolerance); o.Tolerance != nil && !(o.Tolerance.Relative >= 0 && o.Tolerance.Absolute >= 0) {
		return output, errors.New("its tolerance cannot be negative")
	}
	return output, nil
}

// digest stands for all that can be seen of a bench, apart from its problem and budget.
func (b *Bench) digest(setup measure.Setup) wire.Digest {
	w := wire.Labelled("bench")
	w.String(b.Tag)
	w.Bool(b.WarmL2)
	w.Uint(uint64(b.Timeout))
	w.Bool(b.Reference != nil)
	w.String(cmp.Or(b.Reference, new(Variant)).stored().Key())
	wire.List(&w, setup.Inputs, func(in *launch.Memory) { w.Int(in.Size()) })
	wire.List(&w, setup.Outputs, func(out measure.Output) {
		w.Int(out.Memory.Size())
		w.String(out.Type.Name)
		w.String(fmt.Sprint(out.Tolerance))
	})
	return w.Sum()
}
