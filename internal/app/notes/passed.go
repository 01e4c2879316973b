package notes

import (
	"errors"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// A Reason says why another program's compile was left to the real compiler.
type Reason string

// The reasons. docs/clients.md explains them to users.
const (
	// Option: an option, or a combination of them, is not known to be safe to cache.
	Option Reason = "option"
	// Variable: the environment changes what the compiler does.
	Variable Reason = "variable"
	// Usage: the call is of a kind that is not cached, such as a link or a second compile of one NVRTC program.
	Usage Reason = "usage"
	// Error: the source did not compile, and the real compiler is to report that.
	Error Reason = "error"
	// Toolchain: kernelc cannot identify or run this compiler.
	Toolchain Reason = "toolchain"
	// Fault: anything else went wrong in kernelc.
	Fault Reason = "fault"
)

// Mark returns err with a reason for ReasonOf to find.
func (r Reason) Mark(err error) error { return marked{err, r} }

type marked struct {
	error
	reason Reason
}

func (m marked) Unwrap() error { return m.error }

// ReasonOf returns the reason that an error is marked with, or that a Compiler's error stands for.
func ReasonOf(err error) Reason {
	switch m, ok := errors.AsType[marked](err); {
	case ok:
		return m.reason
	case errors.Is(err, nvrtccall.ErrOption):
		return Option
	case errors.Is(err, compiler.ErrInvalid):
		return Usage
	case errors.As(err, new(*compiler.CompileError)):
		return Error
	case errors.As(err, new(*compiler.ToolchainError)):
		return Toolchain
	}
	return Fault
}

// CountPassedOn adds one call to what `kernelc cache stats` shows as passed on.
func (s *Store) CountPassedOn(why Reason) {
	if dir := s.dir(); dir != nil {
		dir.Count(map[string]int64{"passed-on." + string(why): 1})
	}
}
