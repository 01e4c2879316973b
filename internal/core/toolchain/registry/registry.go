// Package registry lists the drivers.
package registry

import (
	"fmt"
	"log/slog"

	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/core/toolchain/nvccdriver"
	"github.com/kernelc/kernelc/internal/core/toolchain/nvrtcdriver"
)

// New returns the drivers for a Compiler.
//
// A compiler's place in the list is both its preference and its number in the
// messages between ranks. So a new one goes at the end, and raises collective.Backends.
func New(host *toolchain.Host) *toolchain.Set {
	nvrtc, linker := nvrtcdriver.New(host)
	return toolchain.NewSet(host, linker, nvccdriver.New(host), nvrtc)
}

// Revive makes a tool in a worker, from the blueprint of a toolchain.Portable.
func Revive(b toolchain.Blueprint, log *slog.Logger) (toolchain.Tool, error) {
	if b.Kind == nvrtcdriver.Kind {
		return nvrtcdriver.Revive(b.Data, log)
	}
	return nil, fmt.Errorf("it does not know %q", b.Kind)
}
