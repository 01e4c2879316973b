package nvrtc

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

const useNVCC = "use the nvcc back end"

// hint says what to do about a failed compile, which read the given files.
func (l *Library) hint(log string, read []string) string {
	failures := errorsIn(log)
	if len(failures) == 0 {
		return ""
	}
	first, missing := failures[0], missingHeader(failures)
	since := headerSince(strings.TrimPrefix(missing, "cuda/std/"))
	switch {
	case first.File == "__nv_name_map":
		return "a name must denote one __global__ function or __device__ variable, with its namespace and template arguments"
	case l.api.release < cubSince && (inCUB(first.File) || missing != "" && slices.ContainsFunc(read, inCUB)):
		return needs("CUB or Thrust", cubSince) + "; or " + useNVCC
	case missing != "" && len(l.toolchain.IncludeDirs) == 0:
		return "add the header's directory with -I; the CUDA headers were not found beside " + l.toolchain.Path
	case l.api.release < since:
		return needs("<"+missing+">", since) + "; or " + useNVCC
	case missing != "":
		return "add the header's directory with -I; if it is one of the host's C or C++ library, " + useNVCC
	case strings.Contains(first.Message, "requires at least C++"):
		return "the C++ headers come from libcu++, so pass -std=c++17, or " + useNVCC
	case strings.HasPrefix(first.Message, `namespace "std" has no member`):
		return "include the header that declares it; if NVRTC still lacks it, " + useNVCC
	case regexp.MustCompile(`^identifier "cuda[A-Z]\w*" is undefined`).MatchString(first.Message):
		return "NVRTC has the device runtime only with -rdc=true; pass that, or " + useNVCC
	case strings.HasPrefix(first.Message, "more than one instance of overloaded function") && strings.Contains(log, `function "cuda::std::`):
		return "using namespace std may bring in libcu++'s functions too; write std:: before the name, or " + useNVCC
	case l.inLibrary(first.File):
		return "NVRTC may be unable to compile this header; if so, " + useNVCC
	}
	return ""
}

// missingHeader returns the name of the header that could not be opened, or "".
func missingHeader(diagnostics []cuda.Diagnostic) string {
	pattern := regexp.MustCompile(`(?:cannot|could not) open source file "([^"]*)"`)
	for _, d := range diagnostics {
		if match := pattern.FindStringSubmatch(d.Message); match != nil {
			return match[1]
		}
	}
	return ""
}

// inLibrary reports whether a file is part of the toolkit, or of a library that
// is known to rely on a host compiler.
func (l *Library) inLibrary(file string) bool {
	return inCUB(file) || strings.Contains(file, "/Eigen/") || slices.ContainsFunc(l.systemDirs(), func(dir string) bool {
		return strings.HasPrefix(file, dir+"/")
	})
}

func inCUB(file string) bool {
	return strings.Contains(file, "/cub/") || strings.Contains(file, "/thrust/")
}

// checkArch refuses an architecture that the library lacks.
func (l *Library) checkArch(name, arch string) error {
	if slices.Contains(l.Archs, arch) {
		return nil
	}
	err := diagnostic.UnsupportedArch(name, "NVRTC "+l.version(), arch, l.Archs)
	if hint := l.api.release.archHint(arch); hint != "" {
		err.Hint = hint
	}
	return err
}
