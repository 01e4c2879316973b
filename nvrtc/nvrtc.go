// Package nvrtc compiles CUDA source inside the calling process with NVIDIA's
// NVRTC library, and links with nvJitLink. It needs no GPU, driver, host
// compiler or scratch directory. It stores no results; package compiler does.
//
// The same job gives the same bytes, whatever the process's environment and
// working directory and whatever it compiled before.
//
// A Library is safe for concurrent use. NVRTC parses one source at a time in a
// process; optimisation and assembly run in parallel.
//
// A library stays loaded until the process ends. NVRTC runs in the caller's
// address space, so a crash in it is a crash of the program. Package compiler
// therefore runs it in worker processes where it can.
package nvrtc

import (
	"errors"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// ErrNotFound is wrapped by the error of a search that found no NVRTC.
var ErrNotFound = errors.New("NVRTC not found")

// refuse returns the error for a job that was never shown to the compiler.
func refuse(name, message, hint string) *cuda.CompileError {
	return diagnostic.Refusal(name, message, hint)
}
