package nvrtc

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const defineOption = "--define-macro="

// A define is an option that could be written as a #define line instead.
type define struct {
	option, name, line string
}

// definePattern leaves out names with a leading underscore, which are the compiler's and the libraries'.
var definePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^` + defineOption + `([A-Za-z]\w*)(\([\w ,.]*\))?(=[ -~]*)?$`)
})

// movableDefines returns the defines among options that mean the same after a
// precompiled header as before it, provided that the header does not use them.
func movableDefines(options []string) (defines []define) {
	for i, option := range options {
		match := definePattern().FindStringSubmatch(option)
		if match == nil {
			continue
		}
		name, parameters, value := match[1], match[2], "1"
		if match[3] != "" {
			value = match[3][1:]
		}
		// A file is read in more steps than an option: lines are joined, and comments removed.
		readsOtherwise := containsAny(value, `\`, "/*", "//", "??")
		if !readsOtherwise && !isForLibrary(name) && !setsMacro(options[:i], name) && !setsMacro(options[i+1:], name) {
			defines = append(defines, define{option, name, "#define " + name + parameters + " " + value + "\n"})
		}
	}
	return defines
}

// isForLibrary reports whether a define is plainly meant for headers or for NVRTC itself.
func isForLibrary(name string) bool {
	family, _, _ := strings.Cut(name, "_")
	return slices.Contains([]string{"NDEBUG", "CUDA", "CUB", "THRUST", "CCCL", "LIBCUDACXX", "CUTE", "CUTLASS"}, family)
}

// setsMacro reports whether one of options defines or undefines name.
func setsMacro(options []string, name string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		_, macro, ok := strings.Cut(option, "define-macro=")
		if end := strings.IndexAny(macro, "=("); end >= 0 {
			macro = macro[:end]
		}
		return ok && strings.TrimSpace(macro) == name
	})
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// canary follows each prefix that is precompiled. It uses macros in ways that leave no
// declaration behind. Unless all of those are seen among the identifiers, no define is
// moved past that prefix. It comes last, since a source's own pragma can end its header early.
const canary = `#pragma nv_diag_suppress 193 // of an undefined name in #if
#define kernelc_paste(a, b) a##b
#ifdef kernelc_a
#elif defined(kernelc_bb) || kernelc_ccc || kernelc_paste(kernelc_, dddd)
#endif
#undef kernelc_eeeee
`

func (s nameSet) hasCanary() bool {
	return s.has("kernelc_a") && s.has("kernelc_bb") && s.has("kernelc_ccc") && s.has("kernelc_dddd") && s.has("kernelc_eeeee")
}

// usedAmong returns those of defines that a header with these identifiers may have used.
func (s nameSet) usedAmong(defines []define) []define {
	if len(defines) == 0 || !s.hasCanary() {
		return defines
	}
	return slices.DeleteFunc(slices.Clone(defines), func(d define) bool { return !s.has(d.name) })
}
