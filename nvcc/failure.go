package nvcc

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// refuse returns the error for a job that is wrong in a way that nvcc does not report.
func refuse(name, message string) *cuda.CompileError {
	return diagnostic.Refusal(cmp.Or(name, "the source"), message, "")
}

func scratchError(scratch string, err error) *cuda.ToolchainError {
	return &cuda.ToolchainError{
		Problem: "nvcc cannot write its scratch files in " + filepath.Dir(scratch),
		Hint:    "free some space there, or set TMPDIR to another directory",
		Err:     err,
	}
}

// failure tells the machine's faults from the source's. r holds the log as
// users should see it.
func (t *Toolchain) failure(w *workspace, r result, command string) error {
	diagnostics := diagnostic.Parse(r.output)
	said := func(phrases ...string) bool {
		// Quoted source is indented, and may say anything.
		for line := range strings.Lines(r.output) {
			if line[0] != ' ' && slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(line, p) }) {
				return true
			}
		}
		return false
	}
	machine := &cuda.ToolchainError{Err: r.err()}
	switch {
	case r.signal() != 0, said("signal terminated program"):
		machine.Problem = "the compiler died on " + w.name()
		machine.Hint = "SIGKILL usually means too little memory: compile fewer kernels at once, or ask the scheduler for more"
	case said("No space left on device", "Disk quota exceeded"):
		machine = scratchError(w.root, r.err())
	case said("unsupported GNU version", "unsupported clang version", "Failed to preprocess host compiler properties"):
		machine.Problem, machine.Hint = "nvcc does not work with this host compiler", hostCompilerHint
	case said("cuda_runtime.h: No such file", "cannot execute 'cc1plus'"):
		machine.Problem = "the toolchain is incomplete"
		machine.Hint = "install the CUDA runtime's headers and g++"
	case !slices.ContainsFunc(diagnostics, func(d cuda.Diagnostic) bool { return d.Severity == cuda.SeverityError }):
		machine.Problem = "nvcc failed on " + w.name() + " without reporting an error"
		machine.Hint = "run the command by hand, or `kernelc doctor`"
	default:
		e := &cuda.CompileError{Name: w.name(), Diagnostics: diagnostics, Log: r.output, Command: command}
		e.Hint = t.unknownOptionHint(w.options, r.output)
		if said(": No such file or directory", "' file not found") {
			e.Hint = "add the header's directory with -I"
		} else if said("null character(s) ignored", "UTF-16") {
			e.Hint = "a file seems to be UTF-16; save it as UTF-8"
		}
		return e
	}
	machine.Command, machine.Output = command, r.output
	return machine
}
