package compiler

import (
	"bytes"
	"context"
	"errors"
	"maps"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/core/tuned"
)

// VerifyOptions says how thorough Verify is.
type VerifyOptions struct {
	// Recompile also rebuilds each entry whose inputs are still there, and compares.
	Recompile bool

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Verification is what Verify found.
type Verification struct {
	// Checked counts the records read. Recompiled counts those that were
	// rebuilt, and Skipped those that could not be or are of a newer format.
	Checked    int     `json:"checked"`
	Recompiled int     `json:"recompiled"`
	Skipped    int     `json:"skipped"`
	Faults     []Fault `json:"faults"`
}

// A Fault is a record that must not be served.
type Fault struct {
	Tier Origin `json:"tier"`
	// Key is the artifact's or, if that cannot be read, the name of the record.
	Key     cache.Key `json:"key"`
	Name    string    `json:"name,omitempty"`
	Problem string    `json:"problem"`
}

// Verify reads every record of the node and shared directories, and removes the
// faulty ones. It never replays a stored option that could select a program to
// run: whoever wrote the entry would choose it.
func (c *Compiler) Verify(ctx context.Context, opts VerifyOptions) (*Verification, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	v := &Verification{}
	for r, err := range store.Records(ctx, c.pipeline.store.Tiers()) {
		if err != nil {
			return nil, err
		}
		fault, err := c.verify(ctx, r, opts, v)
		if err != nil {
			return nil, err
		}
		if fault != nil {
			if err := r.Tier.Dir.Delete(ctx, r.Key); err != nil {
				fault.Problem += "; it could not be removed: " + err.Error()
			}
			v.Faults = append(v.Faults, *fault)
			c.pipeline.memo.Clear()
		}
	}
	return v, nil
}

func (c *Compiler) verify(ctx context.Context, r store.Record, opts VerifyOptions, v *Verification) (*Fault, error) {
	e, was, err := r.Read(ctx)
	if errors.Is(err, cache.ErrNotFound) {
		return nil, nil // evicted meanwhile
	}
	v.Checked++
	result, err := tuned.Read(ctx, r, err)
	switch {
	case result != nil:
		return nil, nil
	case errors.Is(err, cache.ErrDamaged):
		return &Fault{Tier: Origin(r.Tier.Name), Key: r.Key, Problem: err.Error()}, nil
	case err != nil:
		v.Skipped++
		return nil, ctx.Err()
	case !opts.Recompile:
		return nil, nil
	}

	q := c.pipeline.replay(ctx, e, was)
	if q == nil {
		v.Skipped++
		return nil, ctx.Err()
	}
	fault := &Fault{Tier: Origin(r.Tier.Name), Key: e.Key, Name: was.Label}
	f, err := c.pipeline.builder.Build(ctx, q, build.Options{Limiter: c.limiter})
	switch refused := (*CompileError)(nil); {
	case errors.As(err, &refused):
		fault.Problem = "it no longer compiles: " + refused.Log
	case err != nil:
		return nil, err
	case f.NotStored != "":
		v.Skipped++
		return nil, nil
	case sameOutput(f.Entry, e):
		fault = nil
	case !c.repeats(ctx, q, f):
		v.Skipped++
		return nil, ctx.Err()
	default:
		fault.Problem = "the compiler now gives another image"
	}
	v.Recompiled++
	return fault, nil
}

func sameOutput(a, b *entry.Entry) bool {
	return bytes.Equal(a.Image, b.Image) && maps.Equal(a.Symbols, b.Symbols)
}

// repeats reports whether the compiler gives f again. For a source that exports
// nothing, nvcc makes up new internal names in each run.
func (c *Compiler) repeats(ctx context.Context, q *build.Query, f *build.Result) bool {
	again, err := c.pipeline.builder.Build(ctx, q, build.Options{Limiter: c.limiter})
	return err == nil && sameOutput(again.Entry, f.Entry)
}

// replay returns the query that made an entry, or nil if it may not be run or
// its inputs are not all there as they were.
func (p *pipeline) replay(ctx context.Context, e *entry.Entry, was *entry.Provenance) *build.Query {
	pl, err := p.planner.Replay(e.Backend, was.Label, was.Job)
	if err != nil || p.builder.CacheOnly || pl.Options.SelectsProgram() || !pl.Is(e.Request) {
		return nil
	}
	q, err := p.builder.Query(ctx, pl)
	if err != nil || entry.Fit(ctx, &q.Want, e, nil).Entry == nil {
		return nil
	}
	p.keepSource(pl)
	return q
}
