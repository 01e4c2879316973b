package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/nvml"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/launch"
)

// deviceArchs returns the architecture of each visible GPU, by ordinal.
func deviceArchs() ([]string, error) {
	// NVML answers without the tenths of a second that starting CUDA takes.
	if archs, err := nvml.Archs(os.Environ()); err == nil {
		return archs, nil
	}
	driver, err := launch.Open()
	if err != nil {
		return nil, err
	}
	defer driver.Close()
	var archs []string
	for _, device := range driver.Devices() {
		archs = append(archs, device.Arch)
	}
	return archs, nil
}

// lacksArch reports whether neither req.Arch nor an -arch among its options names a target.
func lacksArch(req compiler.Request) bool {
	if req.Arch != "" || nvrtccall.Is(req.Options) {
		return false
	}
	options, err := cmdline.Parse(req.Options)
	return err == nil && !options.Has("gpu-architecture")
}

// defaultArchs returns the targets for a request that names none. A fatbin has
// one, which lists them all.
func (s *session) defaultArchs(emit compiler.Format) ([]string, error) {
	if s.gpus == nil {
		var err error
		if s.gpus, err = deviceArchs(); err != nil {
			return nil, &compiler.ToolchainError{
				Problem: fmt.Sprintf("no architecture is named, and this node shows none to take (%v)", err),
				Hint:    "name one, as in --arch sm_90",
			}
		}
	}
	archs := slices.Compact(slices.Sorted(slices.Values(s.gpus)))
	if emit.HoldsSeveralArchs() {
		return []string{strings.Join(archs, ",")}, nil
	}
	return archs, nil
}

// defaultArch is defaultArchs for a command that makes one image. Among GPUs of
// several kinds, a rank takes the one that package launch would give it.
func (s *session) defaultArch(emit compiler.Format) (string, error) {
	switch archs, err := s.defaultArchs(emit); {
	case err != nil:
		return "", err
	case len(archs) == 1:
		return archs[0], nil
	case s.job != nil:
		return s.gpus[s.job.localRank%len(s.gpus)], nil
	default:
		return "", usagef("this node's GPUs are %s; name one with --arch, or use --emit fatbin for all", strings.Join(archs, " and "))
	}
}
