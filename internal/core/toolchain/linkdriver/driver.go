// Package linkdriver is the driver for nvJitLink. That is found beside NVRTC, and
// its results are filed under NVRTC's name.
package linkdriver

import (
	"context"
	"slices"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/core/toolchain/nvrtcdriver"
	"github.com/kernelc/kernelc/nvrtc"
)

type driver struct{ *nvrtcdriver.Driver }

// New returns the driver for the nvJitLink beside an NVRTC.
func New(beside *nvrtcdriver.Driver) toolchain.Driver { return driver{beside} }

func (d driver) Identify(ctx context.Context, _ *plan.Plan) (*toolchain.Toolchain, error) {
	found, err := d.Find()
	if err != nil {
		return nil, err
	}
	if found.Linker == "" {
		return nil, &cuda.ToolchainError{Problem: "there is no libnvJitLink beside " + found.Path, Hint: "install the toolkit's nvJitLink package"}
	}
	return d.Toolchain(ctx, found, append(slices.Clone(found.Programs), cuda.Program{Role: "libnvJitLink", Path: found.Linker}), Link)
}

// Link is the operation of this driver.
var Link = nvrtcdriver.Operation{Name: "nvjitlink", Run: link}

func link(ctx context.Context, lib *nvrtc.Library, task toolchain.Task) (*cuda.Output, error) {
	job := task.Job
	return lib.Link(ctx, nvrtc.LinkJob{Arch: job.Archs[0], Format: job.Format, Units: task.Units, Options: job.Options})
}
