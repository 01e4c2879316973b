// Package nvrtcdriver has the drivers for NVRTC and for the nvJitLink beside it, whose
// results are filed under NVRTC's name. They load a library only to run it, since
// that takes longer than many hits.
//
// NVRTC's driver also takes calls, which name a library of their own and get
// nothing of kernelc's. See package nvrtccall.
package nvrtcdriver

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/inputs"
	"github.com/kernelc/kernelc/nvrtc"
)

type driver struct {
	*toolchain.Host
	library string // as in compiler.Config.NVRTC
}

type linkDriver struct{ driver }

// New returns the two drivers.
func New(host *toolchain.Host) (compiler, linker toolchain.Driver) {
	d := driver{host, host.NVRTC}
	return d, linkDriver{d}
}

// find returns the NVRTC that the settings lead to now.
func (d driver) find() (*nvrtc.Toolchain, error) {
	return nvrtc.Find(d.library, append(envlist.Without(d.Env, "KERNELC_NVCC"), "KERNELC_NVCC="+d.NVCC))
}

func (driver) Backend() plan.Backend { return plan.Backend{Name: "nvrtc", TakesCalls: true} }

func (driver) Selector(p *plan.Plan) string {
	if p.Call != nil {
		return p.Job.Options[0]
	}
	return "" // no other option chooses an NVRTC
}

func (d driver) Locate() toolchain.Location {
	found, err := d.find()
	if err != nil {
		return toolchain.Location{Err: err, Absent: errors.Is(err, nvrtc.ErrNotFound)}
	}
	return toolchain.Location{Site: append(pathsOf(found.Programs), found.IncludeDirs...)}
}

func pathsOf(programs []cuda.Program) (paths []string) {
	for _, p := range programs {
		paths = append(paths, p.Path)
	}
	return paths
}

func (d driver) Identify(ctx context.Context, p *plan.Plan) (*toolchain.Toolchain, error) {
	if p.Call != nil {
		d.library = nvrtccall.Library(p.Job.Options)
		if err := nvrtccall.CheckLibrary(d.library); err != nil {
			return nil, &cuda.ToolchainError{Problem: "cannot stand in for the NVRTC of " + p.Label, Err: err}
		}
	}
	found, err := d.find()
	if err != nil {
		return nil, err
	}
	tc, err := d.identify(ctx, found, found.Programs)
	if err == nil && p.Call != nil {
		tc.Settings, tc.Headers = []string{"call " + strconv.Itoa(nvrtccall.Version)}, inputs.NewSystem(nil, nil, nil)
	}
	return tc, err
}

func (d linkDriver) Identify(ctx context.Context, _ *plan.Plan) (*toolchain.Toolchain, error) {
	found, err := d.find()
	if err != nil {
		return nil, err
	}
	if found.Linker == "" {
		return nil, &cuda.ToolchainError{Problem: "there is no libnvJitLink beside " + found.Path, Hint: "install the toolkit's nvJitLink package"}
	}
	return d.identify(ctx, found, append(slices.Clone(found.Programs), cuda.Program{Role: "libnvJitLink", Path: found.Linker}))
}

// identify returns the toolchain that is made of some of the libraries that come with an NVRTC.
func (d driver) identify(ctx context.Context, found *nvrtc.Toolchain, programs []cuda.Program) (*toolchain.Toolchain, error) {
	key := wire.Labelled("nvrtc note 1")
	key.Strings(pathsOf(programs))
	var note toolchain.Note
	if !d.ReadNote(ctx, key.Sum(), &note) {
		note.Files = nil
	}
	files, err := d.Hash(programs, note.Files)
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(files, note.Files, inputs.File.Equal) {
		d.WriteNote(ctx, key.Sum(), &toolchain.Note{Files: files})
	}
	return &toolchain.Toolchain{
		Path: found.Path, Programs: programs, Files: files, Settings: []string{"kernelc's own headers=" + found.Revision},
		Headers: inputs.NewSystem(found.IncludeDirs, nil, found.Builtins),
		Tool:    &tool{found: found, log: d.Log, find: d.find},
	}, nil
}
