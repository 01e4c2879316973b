package compiler

import (
	"context"
	"maps"
	"sync"

	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/plan"
)

// Compile returns the artifact for a request, from the nearest tier that has it
// or else from the compiler. A failure is a *CompileError, a *ToolchainError or
// the context's error, or wraps ErrInvalid, ErrNotCached or ErrTimeout.
func (c *Compiler) Compile(ctx context.Context, req Request) (*Artifact, error) {
	return c.compile(ctx, new(req.core()), build.Options{Limiter: c.limiter})
}

func (c *Compiler) compile(ctx context.Context, req *plan.Request, o build.Options) (*Artifact, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	return c.pipeline.compile(ctx, req, o)
}

// CompileAll serves the requests of a batch in parallel, and starts with those that
// took longest to compile before. It returns their results in the order of the
// requests, and one's failure does not stop the others.
func (c *Compiler) CompileAll(ctx context.Context, batch Batch) []Result {
	requests, results := batch.core(), make([]Result, len(batch.Requests))
	var reporting sync.Mutex
	c.pipeline.builder.Each(ctx, requests, c.limiter, func(ctx context.Context, i int) {
		artifact, err := c.compile(ctx, &requests[i], build.Options{Limiter: c.limiter, InBatch: true, Fill: batch.Fill})
		results[i] = Result{Artifact: artifact, Err: err, Took: turns.Spent(ctx)}
		if batch.Progress != nil {
			reporting.Lock()
			defer reporting.Unlock()
			batch.Progress(i, results[i])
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
