// Package gpuarray has typed arrays in device memory, runs a line of C over them,
// and spreads host data over many GPUs.
//
// Kernels are generated when first used, and compiled through the caller's
// [compiler.Compiler]: by NVRTC, or by nvcc where there is no NVRTC. No call is
// collective, so any one rank may make it, and a node compiles each kernel once.
// To compile once in a whole job, first hand the kernels' requests to
// [compiler.Collective].
//
// Everything is safe for concurrent use. Work is queued in the arrays' stream; a
// call that returns data waits for it, and any other can be captured in a graph.
// Arrays have one dimension and no stride.
package gpuarray

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/nvrtc"
)

// An Engine compiles generated kernels, and keeps them loaded on any number of devices.
type Engine struct {
	compiler *compiler.Compiler
	builtins sync.Map // builtin to *program

	mu      sync.Mutex
	closed  bool
	loaded  map[placed]*kernels
	idle    map[*launch.Device][]*mailbox
	closers []func() error
}

// placed names a program on a device.
type placed struct {
	symbol string
	device *launch.Device
}

// kernels are the entry points of a loaded program.
type kernels struct {
	entries  map[string]*launch.Kernel // by the program's suffixes
	resident int                       // blocks of a reduction that the device runs at once
}

// NewEngine returns an engine that compiles with c.
func NewEngine(c *compiler.Compiler) *Engine {
	return &Engine{compiler: c, loaded: make(map[placed]*kernels), idle: make(map[*launch.Device][]*mailbox)}
}

var errEngineClosed = fmt.Errorf("engine: %w", launch.ErrClosed)

// Close unloads the kernels. It closes neither the arrays nor the compiler.
func (e *Engine) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return errEngineClosed
	}
	e.closed, e.loaded, e.idle = true, nil, nil
	var errs []error
	for _, closer := range e.closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (e *Engine) kernels(ctx context.Context, p *program, d *launch.Device) (*kernels, error) {
	key := placed{p.symbol, d}
	e.mu.Lock()
	k, closed := e.loaded[key], e.closed
	e.mu.Unlock()
	if closed {
		return nil, errEngineClosed
	}
	if k != nil {
		return k, nil
	}
	// Callers that race to here share one compile inside the compiler.
	artifact, err := e.compile(ctx, p.request(d.Arch))
	if err != nil {
		return nil, err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, errEngineClosed
	}
	if k := e.loaded[key]; k != nil {
		return k, nil
	}
	module, err := d.Load(artifact.Image)
	if err != nil {
		return nil, err
	}
	if k, err = entryPoints(module, p, d); err != nil {
		return nil, errors.Join(err, module.Close())
	}
	e.loaded[key], e.closers = k, append(e.closers, module.Close)
	return k, nil
}

// compile turns to the other back ends where the request's own is not installed,
// is too old for the source, or has no entry and may not compile. One that is
// named wrongly or is broken is an error.
func (e *Engine) compile(ctx context.Context, req compiler.Request) (*compiler.Artifact, error) {
	artifact, err := e.compiler.Compile(ctx, req)
	if tooOld := e.tooOldForCUB(ctx, req, err); tooOld != nil {
		err = tooOld
	} else if !errors.Is(err, nvrtc.ErrNotFound) && !errors.Is(err, compiler.ErrNotCached) {
		return artifact, err
	}
	for _, req.Backend = range slices.DeleteFunc(compiler.Backends(), func(b compiler.Backend) bool { return b == req.Backend }) {
		artifact, next := e.compiler.Compile(ctx, req)
		if _, lacking := errors.AsType[*compiler.ToolchainError](next); lacking {
			err = errors.Join(err, next)
		} else if !errors.Is(next, compiler.ErrNotCached) { // err explains the miss under the usual back end
			return artifact, next
		}
	}
	return nil, err
}

// tooOldForCUB returns an error if that is why a compile failed. It asks for the
// version only after a failure, since asking loads the library, which a hit must not do.
func (e *Engine) tooOldForCUB(ctx context.Context, req compiler.Request, failure error) error {
	if _, refused := errors.AsType[*compiler.CompileError](failure); !refused || !strings.HasPrefix(req.Source, "#include <cub/") {
		return nil
	}
	if tc, err := e.compiler.Toolchain(ctx, req.Backend); err == nil && toolkit.CompareVersions(tc.Version, "12.6") < 0 {
		return fmt.Errorf("%s uses CUB, which needs nvcc or NVRTC 12.6 or later, and this NVRTC is %s", req.Name, tc.Version)
	}
	return nil
}

func entryPoints(module *launch.Module, p *program, d *launch.Device) (k *kernels, err error) {
	k = &kernels{entries: map[string]*launch.Kernel{}}
	for _, suffix := range p.suffixes {
		if k.entries[suffix], err = module.Kernel(p.symbol + suffix); err != nil {
			return nil, err
		}
	}
	if p.result == nil {
		return k, nil
	}
	blocks, err := k.entries[""].ActiveBlocks(p.shape.threads, 0)
	k.resident = max(1, blocks) * d.Multiprocessors
	return k, err
}
