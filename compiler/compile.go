package compiler

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/plan"
)

// Compile returns the artifact for a request, from the nearest tier that has it
// or else from the compiler. A failure is a *CompileError, a *ToolchainError or
// the context's error, or wraps ErrInvalid, ErrNotCached or ErrTimeout.
func (c *Compiler) Compile(ctx context.Context, req Request) (*Artifact, error) {
	return c.compile(ctx, &request{Request: req.core()}, build.Options{Limiter: c.limiter})
}

func (c *Compiler) compile(ctx context.Context, req *request, o build.Options) (*Artifact, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	return c.pipeline.compile(ctx, req, o)
}

// CompileAll serves the requests of a batch in parallel, and starts with those that
// took longest to compile before. It returns their results in the order of the
// requests, and one's failure does not stop the others.
func (c *Compiler) CompileAll(ctx context.Context, batch Batch) []Result {
	results := make([]Result, len(batch.Requests))
	var reporting sync.Mutex
	finish := func(i int, artifact *Artifact, err error) {
		results[i].Artifact, results[i].Err = artifact, err
		if batch.Progress != nil {
			reporting.Lock()
			defer reporting.Unlock()
			batch.Progress(i, results[i])
		}
	}

	// Putting requests in order costs more than a hit does, so that waits for the first miss.
	near := build.Options{NearOnly: true, Fill: batch.Fill}
	left := make([]*request, len(results))
	var missed atomic.Bool
	turns.Spread(len(results), c.limiter.Width(), func(i int) {
		req := request{Request: batch.Requests[i].core()}
		if !missed.Load() {
			start := time.Now()
			artifact, err := c.compile(ctx, &req, near)
			results[i].Took = time.Since(start)
			if !errors.Is(err, errNotNear) {
				finish(i, artifact, err)
				return
			}
			missed.Store(true)
		}
		left[i] = new(req)
	})
	if !missed.Load() {
		return results
	}

	c.pipeline.builder.Each(ctx, batch.core(), c.limiter, func(ctx context.Context, i int) {
		if req := left[i]; req != nil {
			left[i] = nil // which lets go of its source
			artifact, err := c.compile(ctx, req, build.Options{Limiter: c.limiter, InBatch: true, Fill: batch.Fill, MissedNear: req.plans != nil})
			results[i].Took += turns.Spent(ctx)
			finish(i, artifact, err)
		}
	})
	return results
}

// Link joins units into one image with nvJitLink, and caches it as Compile
// does. Units in LTO-IR are optimised together; PTX and cubins must have been
// compiled with -rdc=true. The result has the Symbols of all the units.
func (c *Compiler) Link(ctx context.Context, req LinkRequest) (*Artifact, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	images, symbols := make([][]byte, len(req.Units)), map[string]string{}
	for i, unit := range req.Units {
		if unit != nil {
			images[i] = unit.Image
			maps.Copy(symbols, unit.Symbols)
		}
	}
	p := c.pipeline
	link, err := p.planner.Link(plan.Request{Name: req.Name, Arch: req.Arch, Emit: req.Emit, Options: req.Options}, images, p.builder.Toolchains.Linker())
	if err != nil {
		return nil, err
	}
	_, found, err := p.Serve(ctx, []*plan.Plan{link}, build.Options{Limiter: c.limiter})
	if err != nil {
		return nil, err
	}
	a := newArtifact(link, found)
	a.Symbols = symbols
	return a, nil
}
