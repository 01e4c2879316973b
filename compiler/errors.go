package compiler

import (
	"fmt"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
)

// CompileError reports that the compiler refused a source or its options. It
// has the compiler's own text as Log, and its messages as Diagnostics.
type CompileError = cuda.CompileError

// Diagnostic is one message of a compiler, with its File, Line and Severity.
type Diagnostic = cuda.Diagnostic

// ToolchainError reports that the machine is at fault and not the source: a
// compiler is missing, unidentifiable, unsupported or was killed.
type ToolchainError = cuda.ToolchainError

var (
	// ErrInvalid is wrapped by the error for a request or a Config that is wrong
	// in itself, or whose source cannot be read.
	ErrInvalid = errs.ErrInvalid
	// ErrNotCached is wrapped by the error for a miss under Config.CacheOnly.
	ErrNotCached = errs.ErrNotCached
	// ErrTimeout is wrapped by the error for a compile that outlasted Config.Timeout.
	ErrTimeout = errs.ErrTimeout
	// ErrClosed is returned by a Compiler that has been closed.
	ErrClosed = errs.ErrClosed
)

// A RankError is an error that one or more ranks of a job met.
type RankError struct {
	// Rank and Host name the first rank that met it.
	Rank int
	Host string
	// Others counts the further ranks that met it themselves.
	Others int
	Err    error
}

func (e *RankError) Error() string {
	if e.Others > 0 {
		return fmt.Sprintf("rank %d on %s and %d more: %v", e.Rank, e.Host, e.Others, e.Err)
	}
	return fmt.Sprintf("rank %d on %s: %v", e.Rank, e.Host, e.Err)
}

func (e *RankError) Unwrap() error { return e.Err }
