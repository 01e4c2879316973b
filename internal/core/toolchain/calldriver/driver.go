// Package calldriver extends the driver for NVRTC to calls, which name a library
// of their own and get nothing of kernelc's. See package nvrtccall.
package calldriver

import (
	"context"
	"strconv"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/core/toolchain/nvrtcdriver"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

type driver struct {
	*nvrtcdriver.Driver
	host *toolchain.Host
}

// New returns a driver that leaves all plans but calls to others.
func New(host *toolchain.Host, others *nvrtcdriver.Driver) toolchain.Driver {
	return driver{others, host}
}

func (d driver) Backend() plan.Backend {
	b := d.Driver.Backend()
	b.TakesCalls = true
	return b
}

func (d driver) Selector(p *plan.Plan) string {
	if !p.IsCall() {
		return d.Driver.Selector(p)
	}
	return p.Job.Options[0]
}

func (d driver) Identify(ctx context.Context, p *plan.Plan) (*toolchain.Toolchain, error) {
	if !p.IsCall() {
		return d.Driver.Identify(ctx, p)
	}
	host := *d.host
	host.NVRTC = nvrtccall.Library(p.Job.Options)
	if err := nvrtccall.CheckLibrary(host.NVRTC); err != nil {
		return nil, &cuda.ToolchainError{Problem: "cannot stand in for the NVRTC of " + p.Label, Err: err}
	}
	tc, err := nvrtcdriver.New(&host).Identify(ctx, p)
	if err != nil {
		return nil, err
	}
	tc.Settings, tc.Headers = []string{"call " + strconv.Itoa(nvrtccall.Version)}, inputs.NewSystem(nil, nil, nil)
	return tc, nil
}
