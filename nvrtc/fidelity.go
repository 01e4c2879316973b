package nvrtc

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// This file lists the ways in which a precompiled header could change a result.
//
// It freezes the macros for the time and the source's name. And NVRTC mangles the
// names of enumerators before it saves a header, so that afterwards __PRETTY_FUNCTION__
// and full debug information spell n::a as n::_ZN1n1aE.

// needsPlainCompile reports whether a unit's own texts rule out a precompiled header.
// Neither debug information nor LTO-IR can be searched for a mangled name.
func (u unit) needsPlainCompile() bool {
	options := fmt.Sprint(u.options)
	text := []byte(u.source + options)
	return containsAny(options, "--device-debug", "--dlink-time-opt") || isVolatile(text) || spellsNames(text)
}

// needsPlainCompile is the same for a header. NVIDIA's own only define the means to
// spell a function, or put that into messages, which [result.spellsMangledName] sees.
func (v *view) needsPlainCompile(path string, text []byte) bool {
	isNVIDIAs := slices.ContainsFunc(v.systemDirs, func(dir string) bool { return strings.HasPrefix(path, dir+"/") }) ||
		containsAny(path, "/cuda/std/", "/thrust/detail/preprocessor.h", "/cutlass/detail/helper_macros.hpp", "/cutlass/cutlass.h")
	return isVolatile(text) || !isNVIDIAs && spellsNames(text)
}

func isVolatile(text []byte) bool { return mentions(text, "__BASE_FILE__", "__DATE__", "__TIME") }

func spellsNames(text []byte) bool {
	return mentions(text, "PRETTY_FUNCTION", "CURRENT_FUNCTION", "_FUNCSIG", "source_location", "pretty_nameof", "_CCCL_TYPEID")
}

func mentions(text []byte, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(text, []byte(word)) })
}

// spellsMangledName looks for "::_Z", which PTX writes as numbers.
func (r result) spellsMangledName() bool {
	return strings.Contains(r.log, "::_Z") || mentions(r.ptx, "58, 58, 95, 90")
}

// differsFromPlain reports whether r, which was compiled through the header of s,
// may not be what a plain compile gives.
func (s *split) differsFromPlain(r result) bool {
	return r.needsPlain || r.spellsMangledName() || strings.Contains(r.log, definesPath) || s.mayBeCitedIn(r.log) ||
		slices.ContainsFunc(s.moved, func(d define) bool { return strings.Contains(r.log, `"`+d.name+`"`) })
}

// mayBeCitedIn reports whether log may give the place of a macro or a pragma of the
// prefix. That place would be in whichever source made the header.
func (s *split) mayBeCitedIn(log string) bool {
	joined, lines := strings.ReplaceAll(s.prefix, "\\\n", ""), strings.Count(s.prefix, "\n")
	return strings.Contains(joined, "define") && strings.Contains(log, "declared at line") ||
		strings.Contains(joined, "pragma") && slices.ContainsFunc(diagnostic.Parse(log), func(d cuda.Diagnostic) bool { return 0 < d.Line && d.Line <= lines })
}
