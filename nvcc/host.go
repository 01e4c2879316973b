package nvcc

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/internal/base/paths"
)

const hostCompilerHint = "install or load a gcc that this CUDA version supports, and name it with NVCC_CCBIN or -ccbin"

// isHostWrapper reports whether the program in the host compiler's place runs
// another: a script does, and so does a link named gcc to ccache or its like.
func isHostWrapper(path string) bool {
	name := filepath.Base(paths.Physical(path))
	compiler := slices.ContainsFunc([]string{"gcc", "g++", "c++", "clang", "-cc"}, func(part string) bool { return strings.Contains(name, part) })
	return !compiler || isScript(path)
}

// hostReport is what gcc or clang prints under -v -E.
type hostReport struct {
	driver  string // gcc as it was called, behind any wrapper; "" for clang
	cc1     string // the preprocessor proper
	options []string
	dirs    []string // the include path, in order
	missing []string // directories that would be on it if they existed
	ended   bool     // the include path is whole
}

// hostQuestion goes through nvcc, so that the variables which a wrapper sets take effect.
func (p *probe) hostQuestion(flags ...string) command {
	return p.nvccCommand("-E", "-x", "c++", "-Xcompiler", strings.Join(append(flags, "-v"), ","), p.source(), "-o", p.source()+".ii")
}

func (p *probe) askHost(ctx context.Context, c command) (hostReport, error) {
	var report hostReport
	err := ask(ctx, c, func(answer result) bool {
		report = parseHostReport(answer.output, p.scratch)
		return report.cc1 != "" && report.ended
	})
	return report, err
}

func parseHostReport(text, scratch string) hostReport {
	var r hostReport
	listing := false
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		if driver, ok := strings.CutPrefix(line, "COLLECT_GCC="); ok {
			r.driver = driver
		}
		if dir, ok := strings.CutPrefix(line, "ignoring nonexistent directory "); ok {
			r.missing = append(r.missing, strings.Trim(dir, `"`))
		}
		switch {
		case strings.HasSuffix(line, "search starts here:"):
			listing = true
		case line == "End of search list.":
			listing, r.ended = false, true
		case !strings.HasPrefix(line, " "):
		case listing:
			r.dirs = append(r.dirs, line[1:])
		case r.cc1 == "":
			r.cc1, r.options = parseCC1(line[1:], scratch)
		}
	}
	return r
}

// parseCC1 takes apart the preprocessor's command line, if line is that.
func parseCC1(line, scratch string) (program string, options []string) {
	if dir, rest, ok := strings.Cut(line, "/cc1plus "); ok && filepath.IsAbs(dir) {
		program, options = dir+"/cc1plus", strings.Fields(rest) // gcc quotes nothing here
	} else if words, err := shellquote.Split(line); err == nil && len(words) > 1 && words[1] == "-cc1" {
		program, options = words[0], words[1:]
	}
	return program, slices.DeleteFunc(options, func(word string) bool {
		return strings.Contains(word, scratch) || strings.Contains(word, "-compilation-dir=")
	})
}
