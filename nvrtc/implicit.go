package nvrtc

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// The stand-ins that hold what nvcc supplies with no #include. They read no file
// on disk, so they add nothing to what a job depends on.
const (
	implicitHeader  = "kernelc_implicit.h"
	functionsHeader = "kernelc_functions.h"
)

// compileWithImplicitNames compiles u with the names that nvcc supplies with no
// #include, such as M_PI and uint. A source that was written for NVRTC may define
// some of them itself, in ways that clash. So after an error that may come of that,
// it starts again with only the functions, and then with nothing, and each time adds
// the names that the compiler asks for.
func (l *Library) compileWithImplicitNames(ctx context.Context, job *cuda.Job, u unit, outlook Outlook) (result, error) {
	u.implicit = implicitFor(job)
	best, err := l.compileWithPrefix(ctx, job, u, outlook)
	for _, lines := range [][]string{{includeLine(functionsHeader)}, nil} {
		if err != nil || !mayClash(best) {
			break
		}
		l.logger.Debug("compiling again with fewer implicit names", "name", u.name, "log", best.log)
		var next result
		next, err = l.compileAddingNames(ctx, job, u, lines)
		next.trace.include(best.trace)
		both := next.trace
		if next.status == success || len(errorsIn(next.log)) < len(errorsIn(best.log)) {
			best = next
		}
		best.trace = both
	}
	return best, err
}

// implicitFor declares all implicit names, unless it is plain which of them a job
// can use. The functions alone add a fifth to the time of the smallest compile.
func implicitFor(job *cuda.Job) string {
	text := strings.Join(slices.Concat([]string{string(job.Source)}, job.Defines, job.Names, job.Options), "\n")
	hidesWords := func(s string) bool { return strings.Contains(text, s) }
	if len(job.Forced) > 0 || slices.ContainsFunc([]string{"include", "##", "%:", "\\\n", "\\\r"}, hidesWords) {
		return includeLine(implicitHeader)
	}
	return strings.Join(declarations(words(text)), "")
}

// compileAddingNames compiles u after lines, and after the declarations of the
// implicit names that it turns out to lack.
func (l *Library) compileAddingNames(ctx context.Context, job *cuda.Job, u unit, lines []string) (result, error) {
	for {
		u.implicit = strings.Join(lines, "")
		r, err := l.compileWithPrefix(ctx, job, u, Alone)
		more := union(lines, declarations(wantedNames(r.log)))
		if err != nil || r.status == success || len(more) == len(lines) {
			return r, err
		}
		lines = more
	}
}

func includeLine(header string) string { return `#include "` + builtinDir + "/" + header + "\"\n" }

// mayClash reports whether a compile failed in a way that fewer declarations could
// cure. An undefined name, a missing header and an error of ptxas are not such.
func mayClash(r result) bool {
	return r.status == compilationFailed && strings.Contains(r.log, "): error") &&
		slices.ContainsFunc(errorsIn(r.log), func(d cuda.Diagnostic) bool {
			return !strings.HasSuffix(d.Message, `" is undefined`) && !strings.Contains(d.Message, "open source file")
		})
}

func errorsIn(log string) []cuda.Diagnostic {
	return slices.DeleteFunc(diagnostic.Parse(log), func(d cuda.Diagnostic) bool { return d.Severity != cuda.SeverityError })
}

// wantedNames returns the names that log says are undefined or lack an overload.
func wantedNames(log string) (names []string) {
	pattern := regexp.MustCompile(`(?:identifier|has no|has no member|overloaded function) "(?:std::)?(\w+)"`)
	for _, d := range errorsIn(log) {
		if match := pattern.FindStringSubmatch(d.Message); match != nil {
			names = append(names, match[1])
		}
	}
	return names
}

// declarations returns the lines that declare those of names that are implicit.
func declarations(names []string) (lines []string) {
	for _, name := range names {
		if line, ok := declarationOf()[name]; ok && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// declarationOf maps each implicit name to the line that declares it.
var declarationOf = sync.OnceValue(func() map[string]string {
	headers, lines := new(Toolchain).Builtins(), make(map[string]string)
	// Taking too many words for functions costs only time, so this need not parse C++.
	const keywords = `template class struct typedef namespace inline return sizeof using decltype define undef pragma once asm volatile
		nullptr void bool char short int long signed unsigned float double`
	for _, word := range words(regexp.MustCompile(`//.*`).ReplaceAllString(string(headers[functionsHeader]), "")) {
		if word[0] != '_' && !slices.Contains(strings.Fields(keywords), word) {
			lines[word] = includeLine(functionsHeader)
		}
	}
	pattern := regexp.MustCompile(`(?m)^(?:#define (\w+).*|typedef .* (\w+);|enum \{ (\w+).*)\n`)
	for _, header := range []string{implicitHeader, "limits.h", "math.h", "stddef.h", "stdio.h", "stdlib.h", "time.h"} {
		for _, match := range pattern.FindAllStringSubmatch(string(headers[header]), -1) {
			lines[match[1]+match[2]+match[3]] += match[0] // nullptr_t is in std too
		}
	}
	return lines
})

func words(text string) []string { return regexp.MustCompile(`[A-Za-z_]\w*`).FindAllString(text, -1) }
