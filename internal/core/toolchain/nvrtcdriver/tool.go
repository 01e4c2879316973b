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

// Kind is that of the blueprints that Revive takes.
const Kind = "nvrtc"

// A tool is a toolchain.Portable.
type tool struct {
	found *nvrtc.Toolchain
	log   *slog.Logger
	// find repeats the search that led to found. A worker has no use for it.
	find func() (*nvrtc.Toolchain, error)

	mu sync.Mutex
	// lib compiles, and can begin before described knows the version.
	lib, described *nvrtc.Library
}

func (t *tool) Blueprint() toolchain.Blueprint {
	return toolchain.Blueprint{Kind: Kind, Data: wire.Encode(0, func(c *wire.Coder) { codeToolchain(c, t.found) })}
}

// Revive makes a tool from the data of its blueprint.
func Revive(data []byte, log *slog.Logger) (toolchain.Tool, error) {
	found := new(nvrtc.Toolchain)
	if err := wire.Decode(data, func(c *wire.Coder) { codeToolchain(c, found) }); err != nil {
		return nil, err
	}
	if own, err := nvrtc.Find(found.Path, nil); err != nil {
		return nil, err
	} else if own.Revision != found.Revision {
		return nil, errors.New("it gives NVRTC other headers or options")
	}
	return &tool{found: found, log: log}, nil
}

func codeToolchain(c *wire.Coder, t *nvrtc.Toolchain) {
	c.String(&t.Path)
	wire.Slice(c, &t.Programs, toolchain.CodeProgram)
	c.String(&t.Linker)
	c.Strings(&t.IncludeDirs)
	c.String(&t.Revision)
}

func (t *tool) open() (lib *nvrtc.Library, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lib == nil {
		t.lib, err = t.found.Load(t.log)
	}
	return t.lib, err
}

func (t *tool) Describe() (version string, archs []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.described == nil {
		if t.described, err = t.found.Open(nil); err != nil {
			return "", nil, err
		}
	}
	return t.described.Version, t.described.Archs, nil
}

func (t *tool) Run(ctx context.Context, task toolchain.Task) (*cuda.Output, error) {
	switch lib, err := t.open(); {
	case err != nil:
		return nil, err
	case task.Units != nil:
		return lib.Link(ctx, nvrtc.LinkJob{Arch: task.Job.Archs[0], Format: task.Job.Format, Units: task.Units, Options: task.Job.Options})
	case task.InBatch:
		return lib.Compile(ctx, task.Job, nvrtc.Alone)
	default:
		return lib.Compile(ctx, task.Job, nvrtc.Unknown)
	}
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
