// Package diagnostic reads and makes the messages of compilers.
package diagnostic

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// forms match one line each, into file, line, severity and message.
var forms = sync.OnceValue(func() []*regexp.Regexp {
	const severity = `((?:fatal |catastrophic |internal |command-line )?(?i:error)|fatal|(?i:warning)|remark|note)(?: #\d+(?:-D)?)?\s*: (.*)$`
	return []*regexp.Regexp{
		regexp.MustCompile(`^(\S.*?)\((\d+)\): ` + severity),                           // cicc and NVRTC
		regexp.MustCompile(`^(\S.*?):(\d+)(?::\d+)?: ` + severity),                     // gcc and clang
		regexp.MustCompile(`^ptxas (.*?), line (\d+); ` + severity),                    // ptxas
		regexp.MustCompile(`^()()(?:At end of source: |[\w<>+.-]+\s*:? )?` + severity), // any tool, with no place
	}
})

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;]*[mK]`) })

// Parse returns the diagnostics in the text of gcc, clang, nvcc, cicc, ptxas
// or NVRTC. It skips quoted source and other continuation lines.
func Parse(log string) []cuda.Diagnostic {
	var all []cuda.Diagnostic
	for line := range strings.Lines(colours().ReplaceAllString(log, "")) {
		line = strings.TrimRight(line, "\r\n")
		for _, form := range forms() {
			if m := form.FindStringSubmatch(line); m != nil {
				number, _ := strconv.Atoi(m[2]) // zero for no place
				all = append(all, cuda.Diagnostic{File: m[1], Line: number, Severity: severityOf(m[3]), Message: m[4]})
				break
			}
		}
	}
	return all
}

func severityOf(word string) string {
	switch strings.ToLower(word) {
	case "warning":
		return cuda.SeverityWarning
	case "remark", "note":
		return cuda.SeverityNote
	default:
		return cuda.SeverityError
	}
}

// UnsupportedArch returns the error for a job whose target is not among those
// that the named compiler supports.
func UnsupportedArch(name, compiler, arch string, supported []string) *cuda.CompileError {
	message := fmt.Sprintf("%s does not support %s; it supports %s", compiler, arch, strings.Join(supported, ", "))
	hint := "choose one of those, or another CUDA toolkit"
	if releases := toolkit.ReleasesFor(arch); releases != "" {
		hint = "choose one of those, or use " + releases
	}
	return Refusal(name, message, hint)
}

// Refusal returns the error for a job that was never shown to the compiler.
func Refusal(name, message, hint string) *cuda.CompileError {
	return &cuda.CompileError{Name: name, Log: message, Hint: hint, Diagnostics: []cuda.Diagnostic{{Severity: cuda.SeverityError, Message: message}}}
}
