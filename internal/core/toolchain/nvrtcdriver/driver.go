// Package nvrtcdriver is the driver for NVRTC. It loads the library only to
// compile, since that takes longer than many hits.
package nvrtcdriver

import (
	"context"
	"errors"
	"slices"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/source/inputs"
	"github.com/kernelc/kernelc/nvrtc"
)

// A Driver is a toolchain.Driver.
type Driver struct{ host *toolchain.Host }

// New returns the driver.
func New(host *toolchain.Host) *Driver { return &Driver{host} }

// Find returns the NVRTC that the settings lead to now.
func (d *Driver) Find() (*nvrtc.Toolchain, error) {
	return nvrtc.Find(d.host.NVRTC, append(envlist.Without(d.host.Env, "KERNELC_NVCC"), "KERNELC_NVCC="+d.host.NVCC))
}

// Backend implements toolchain.Driver.
func (*Driver) Backend() plan.Backend { return plan.Backend{Name: "nvrtc"} }

// Selector implements toolchain.Driver. No option chooses another NVRTC.
func (*Driver) Selector(*plan.Plan) string { return "" }

// Locate implements toolchain.Driver.
func (d *Driver) Locate() toolchain.Location {
	found, err := d.Find()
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

// Identify implements toolchain.Driver.
func (d *Driver) Identify(ctx context.Context, _ *plan.Plan) (*toolchain.Toolchain, error) {
	found, err := d.Find()
	if err != nil {
		return nil, err
	}
	return d.Toolchain(ctx, found, found.Programs, Compile)
}

// Toolchain identifies some of the libraries that come with an NVRTC, for a tool that does operation.
func (d *Driver) Toolchain(ctx context.Context, found *nvrtc.Toolchain, programs []cuda.Program, operation Operation) (*toolchain.Toolchain, error) {
	key := wire.Labelled("nvrtc note 1")
	key.Strings(pathsOf(programs))
	var note toolchain.Note
	if !d.host.ReadNote(ctx, key.Sum(), &note) {
		note.Files = nil
	}
	files, err := d.host.Hash(programs, note.Files)
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(files, note.Files, inputs.File.Equal) {
		d.host.WriteNote(ctx, key.Sum(), &toolchain.Note{Files: files})
	}
	return &toolchain.Toolchain{
		Path: found.Path, Programs: programs, Files: files, Settings: []string{found.Revision},
		Headers: inputs.NewSystem(found.IncludeDirs, nil, found.Builtins),
		Tool:    &tool{found: found, operation: operation, log: d.host.Log, find: d.Find},
	}, nil
}
