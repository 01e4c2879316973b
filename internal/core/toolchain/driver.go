// Package toolchain holds the two seams between the cache and the compilers.
//
// A [Driver] says what compiles: how one kind of compiler is found and
// identified. Each lies in a package below this one, and has a line in package registry.
// A [Runner] says where it runs, which is no part of any key.
//
// Everything here is safe for concurrent use.
package toolchain

import (
	"context"
	"errors"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/plan"
)

// A Driver finds and identifies one kind of compiler.
type Driver interface {
	// Backend says what plans must know of it.
	Backend() plan.Backend
	// Locate looks for the compiler, without reading or starting it.
	Locate() Location
	// Selector returns what, in a plan, chooses the programs that run.
	Selector(p *plan.Plan) string
	// Identify returns the programs that would compile a plan now.
	Identify(ctx context.Context, p *plan.Plan) (*Toolchain, error)
}

// A Location is where a driver found its compiler.
type Location struct {
	// Site lists all that chooses the programs and their headers. Processes that
	// agree on it, and see the same files, would compile alike.
	Site []string
	// Err says why there is no compiler. Absent says that none is installed, as
	// opposed to the settings naming one that is not there.
	Err    error
	Absent bool
}

// A Tool is the mechanism of an identified toolchain.
type Tool interface {
	// Describe returns its version and its targets. It may have to load the compiler.
	Describe() (version string, archs []string, err error)
	// Run compiles or links in this process, or in its children.
	Run(ctx context.Context, task Task) (*cuda.Output, error)
	// Unmoved reports whether the driver would still find the same files. The
	// Toolchain checks their content.
	Unmoved() bool
	Close() error
}

// A Portable is a Tool that is a library, and so is better run in a worker.
type Portable interface {
	Blueprint() Blueprint
}

// A Blueprint is what registry.Revive makes the same tool from, in another process.
type Blueprint struct {
	Kind string
	Data []byte
}

// ErrReplaced means that a toolchain is no longer what it was identified as.
var ErrReplaced = errors.New("the toolchain was replaced")

// A Task is one run of a compiler.
type Task struct {
	Job cuda.Job
	// Units, if any, make it a link.
	Units [][]byte
	// InBatch says that the caller has named all that it wants. There is then no
	// need to guess whether variants will follow, and to precompile headers for them.
	InBatch bool
	// Lookup may end the task after the preprocessor. Only a toolchain
	// that Pauses calls it, and not for every job.
	Lookup Lookup
	// Unlikely is as in an nvcc.Pause.
	Unlikely func() bool
	// OnlyLookup makes a task that Lookup is not called for fail, and not compile.
	OnlyLookup bool
}

// A Lookup is the function in an nvcc.Pause, which says what it is told.
type Lookup func(seen *cuda.Output, key, exact [32]byte) (stop bool)

// A Runner runs tasks. When ctx ends it must return the context's cause at once.
type Runner interface {
	Run(ctx context.Context, tc *Toolchain, task Task) (*Output, error)
}

// Output is the result of a task, and the version of the compiler that gave it.
type Output struct {
	cuda.Output
	Version string
}

// InProcess is the Runner that calls the toolchain's Tool.
type InProcess struct{}

// Run implements Runner.
func (InProcess) Run(ctx context.Context, tc *Toolchain, task Task) (*Output, error) {
	out, err := tc.Tool.Run(ctx, task)
	if err != nil {
		return nil, err
	}
	version, _, err := tc.Tool.Describe()
	return &Output{*out, version}, err
}
