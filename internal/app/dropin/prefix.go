package dropin

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// NamesNVCC reports whether the first word of a command line is a compiler that
// kernelc has been put before, as ccache would be, and not a source or an option.
func NamesNVCC(word string) bool {
	name := filepath.Base(word)
	switch filepath.Ext(name) {
	case ".cu", ".c", ".cc", ".cpp", ".cxx", ".ptx", ".o", ".a", ".so":
		return false
	}
	return name == "nvcc" && word[0] != '-' || strings.Contains(name, "nvcc") && strings.Contains(word, "/") && paths.IsExecutable(word)
}

// IsOtherNVCC reports whether a path is absolute and leads to an nvcc that does not yet go through kernelc.
func IsOtherNVCC(path string) bool {
	return filepath.IsAbs(path) && paths.IsExecutable(path) && NamesNVCC(path) && toolkit.BehindMirror(path) == path && !isKernelc(path)
}

// isKernelc reports whether a path leads to this program or to another installation of it.
func isKernelc(path string) bool {
	real, err := filepath.EvalSymlinks(path)
	self, _ := os.Executable() // if it is gone, no path leads to it
	return err == nil && (real == self || filepath.Base(real) == "kernelc")
}
