package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/kernelname"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/cubin"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// A candidate is a variant that is ready to be measured.
type candidate struct {
	measure.Order
	trial record.Trial
}

func (r *run) own(jobs []job) []job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return j.Rank != r.team.Rank() })
}

// compile builds this rank's variants of a plan, and keeps them for the next round.
func (r *run) compile(ctx context.Context, p plan) (list []built, _ error) {
	jobs := r.own(p.Compile)
	requests := make([]compiler.Request, len(jobs))
	for i, j := range jobs {
		requests[i] = requestFor(r.Space.Set, r.subject.Backend, j.Variant)
	}
	results, err := r.team.Compile(ctx, requests)
	if err != nil {
		return nil, err
	}
	clear(r.ready)
	for i, j := range jobs {
		var kernel compiler.Kernel
		artifact, err := results[i].Artifact, results[i].Err
		if err == nil {
			kernel, err = kernelOf(artifact, j.Kernel)
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil && j.Reference:
			return nil, fmt.Errorf("the reference, %s: %w", j.Variant, err)
		case err != nil && artifact == nil && statusOf(err) == "":
			return nil, err
		case err != nil:
			list = append(list, built{Trial: record.Trial{Variant: j.Variant, Status: cmp.Or(statusOf(err), record.NotCompiled), Reason: gist(err)}})
			continue
		}
		shape, err := r.Shape(j.Variant, j.Reference)
		if err != nil {
			return nil, err
		}
		c := newCandidate(j, artifact.Image, kernel, shape)
		r.ready[j.Key()] = c
		list = append(list, built{c.trial, artifact.Key, r.internals.Inputs(ctx, requests[i], artifact.Key), artifact.Version})
	}
	return list, nil
}

func newCandidate(j job, image []byte, kernel compiler.Kernel, shape measure.Shape) candidate {
	digest := wire.Labelled("candidate")
	digest.Digest(cubin.CodeDigest(image, kernel.Symbol))
	digest.Bytes(wire.Encode(64, shape.Code))
	return candidate{
		measure.Order{Image: image, Symbol: kernel.Symbol, Shape: shape, Reference: j.Reference},
		record.Trial{
			Variant: j.Variant, Digest: digest.Sum(),
			Registers: kernel.Registers, Shared: kernel.SharedBytes + max(shape.SharedBytes, 0), Spilled: kernel.SpillStores,
		},
	}
}

// statusOf returns none unless a compile failed in a way that may be this variant's alone.
func statusOf(err error) record.Status {
	if _, refused := errors.AsType[*compiler.CompileError](err); refused {
		return record.NotCompiled
	}
	if _, crashed := errors.AsType[*compiler.ToolchainError](err); crashed || errors.Is(err, compiler.ErrTimeout) {
		return record.PutOff
	}
	return ""
}

// gist returns one line on why a variant did not compile.
func gist(err error) string {
	if refusal, ok := errors.AsType[*compiler.CompileError](err); ok {
		for _, d := range refusal.Diagnostics {
			if d.Severity == cuda.SeverityError && d.Line > 0 {
				return fmt.Sprintf("%s:%d: %s", d.File, d.Line, d.Message)
			} else if d.Severity == cuda.SeverityError {
				return d.Message
			}
		}
	}
	lines := strings.SplitN(err.Error(), "\n", 3)
	return strings.Join(lines[:min(2, len(lines))], " ")
}

// kernelOf finds a kernel by its name in the source.
func kernelOf(artifact *compiler.Artifact, name string) (compiler.Kernel, error) {
	var symbols []string
	for _, k := range artifact.Kernels {
		symbols = append(symbols, k.Symbol)
	}
	found := kernelname.Symbols(name, artifact.Symbols, symbols)
	if len(found) != 1 || !slices.Contains(symbols, found[0]) {
		return compiler.Kernel{}, errs.Invalid(fmt.Errorf("%s has no kernel called %s, or several; its symbols are %q", artifact.Name, name, symbols))
	}
	return artifact.Kernels[slices.Index(symbols, found[0])], nil
}

// A timing is the measuring that goes on beside a round's compiles.
type timing struct {
	results chan measured // has room for all
	cancel  context.CancelFunc
	done    chan struct{}
	err     error // read it only after done
}

func (r *run) startTiming(ctx context.Context, p plan) *timing {
	var queue []candidate
	for _, j := range r.own(p.Measure) {
		queue = append(queue, r.ready[j.Key()])
	}
	ctx, cancel := context.WithCancel(ctx)
	t := &timing{results: make(chan measured, len(queue)), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		if len(queue) > 0 {
			t.err = r.measure(ctx, queue, p, t.results)
		}
	}()
	return t
}

// stop waits for the candidate that is on the GPU, and skips the rest.
func (t *timing) stop() {
	t.cancel()
	<-t.done
}

// news waits a while for the end, and returns what has been measured since the last call.
func (t *timing) news(patience time.Duration) (results []measured, busy bool, err error) {
	select {
	case <-t.done:
		err = t.err
	case <-time.After(patience):
		busy = true
	}
	for range len(t.results) {
		results = append(results, <-t.results)
	}
	return results, busy, err
}

func (r *run) measure(ctx context.Context, queue []candidate, p plan, results chan<- measured) error {
	// Within a team a GPU has one timer. The lock keeps out other searches on the node.
	gpu := wire.Labelled("timing on a GPU")
	gpu.String(r.Device)
	unlock, err := r.lock(ctx, gpu.Sum())
	if err != nil {
		return err
	}
	defer unlock()
	began := time.Now()
	for _, c := range queue {
		if ctx.Err() != nil || p.Left > 0 && time.Since(began) > p.Left {
			return ctx.Err()
		}
		c.Best = p.Best
		outcome, err := r.Bench.Measure(ctx, c.Order)
		switch {
		case err != nil:
			return err
		case c.Reference && outcome.Status != record.Timed:
			return fmt.Errorf("the reference, %s: %s: %s", c.trial.Variant, outcome.Status, outcome.Reason)
		case c.Reference:
			r.reference = "; the reference is " + c.trial.String()
			continue
		case outcome.Status == record.Wrong:
			outcome.Reason += r.reference
		}
		results <- measured{c.trial.Digest, outcome}
		if r.leader != nil {
			r.leader.meter.saw(withOutcome(c.trial, outcome))
		}
		if outcome.Lost {
			return fmt.Errorf("%s: %s: %s; %w, and a search in a new one goes on past this variant", c.trial.Variant, outcome.Status, outcome.Reason, measure.ErrLost)
		}
	}
	return nil
}

func withOutcome(t record.Trial, o measure.Outcome) record.Trial {
	t.Status, t.Reason, t.Time, t.Runs = o.Status, o.Reason, o.Time, o.Runs
	return t
}
