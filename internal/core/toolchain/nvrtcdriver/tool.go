package nvrtcdriver

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/nvrtc"
)

// An Operation is one way to do a task with a loaded NVRTC. A worker finds it by
// its name, so each must be listed in package registry.
type Operation struct {
	Name string
	Run  func(context.Context, *nvrtc.Library, toolchain.Task) (*cuda.Output, error)
}

// Compile is the operation of the nvrtc back end.
var Compile = Operation{"nvrtc", func(ctx context.Context, lib *nvrtc.Library, task toolchain.Task) (*cuda.Output, error) {
	if task.InBatch {
		return lib.Compile(ctx, task.Job, nvrtc.Alone)
	}
	return lib.Compile(ctx, task.Job, nvrtc.Unknown)
}}

// A tool is a toolchain.Portable.
type tool struct {
	found     *nvrtc.Toolchain
	operation Operation
	log       *slog.Logger
	// find repeats the search that led to found. A worker has no use for it.
	find func() (*nvrtc.Toolchain, error)

	mu  sync.Mutex
	lib *nvrtc.Library
}

func (t *tool) Blueprint() toolchain.Blueprint {
	return toolchain.Blueprint{Kind: t.operation.Name, Data: wire.Encode(0, func(c *wire.Coder) { codeToolchain(c, t.found) })}
}

// Revive makes a tool for the operation from the data of its blueprint.
func (o Operation) Revive(data []byte, log *slog.Logger) (toolchain.Tool, error) {
	found := new(nvrtc.Toolchain)
	if err := wire.Decode(data, func(c *wire.Coder) { codeToolchain(c, found) }); err != nil {
		return nil, err
	}
	if own, err := nvrtc.Find(found.Path, nil); err != nil {
		return nil, err
	} else if own.Revision != found.Revision {
		return nil, errors.New("it gives NVRTC other headers or options")
	}
	return &tool{found: found, operation: o, log: log}, nil
}

func codeToolchain(c *wire.Coder, t *nvrtc.Toolchain) {
	c.String(&t.Path)
	wire.Slice(c, &t.Programs, func(c *wire.Coder, p *cuda.Program) {
		c.String(&p.Role)
		c.String(&p.Path)
	})
	c.String(&t.Linker)
	c.Strings(&t.IncludeDirs)
	c.String(&t.Revision)
}

func (t *tool) open() (lib *nvrtc.Library, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lib == nil {
		t.lib, err = t.found.Open(t.log)
	}
	return t.lib, err
}

func (t *tool) Describe() (version string, archs []string, err error) {
	lib, err := t.open()
	if err != nil {
		return "", nil, err
	}
	return lib.Version, lib.Archs, nil
}

func (t *tool) Run(ctx context.Context, task toolchain.Task) (*cuda.Output, error) {
	lib, err := t.open()
	if err != nil {
		return nil, err
	}
	return t.operation.Run(ctx, lib, task)
}

func (t *tool) Unmoved() bool {
	now, err := t.find()
	return err == nil && slices.Equal(now.Programs, t.found.Programs) && slices.Equal(now.IncludeDirs, t.found.IncludeDirs)
}

func (t *tool) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lib == nil {
		return nil
	}
	return t.lib.Close()
}
