package inputs

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// volatile says whether the code depends on more than the text of its files: on
// the clock, and if so through which text, or on the path of a file of the user's.
// Preprocessed text shows that. Without it, the macros are followed.
func (w *walker) volatile(out *cuda.Output) (clockIn string, usesPath bool) {
	var all []*cpp.Unit
	for _, unit := range w.units {
		if unit != nil {
			all = append(all, unit)
		}
	}
	seen := out.Strings != nil
	holdsClock := seen && holdsClock(out.Strings)
	named := map[string]bool{} // the last elements of the strings, however the compiler spelled the rest
	if seen {
		for text := range out.Strings {
			named[path.Base(text)] = true
			if w.job.Format == cuda.Object && namesAssemblerInput(text) {
				w.unreadable = cmp.Or(w.unreadable, "the code may have the assembler read a file")
			}
		}
	}
	remapped := w.remapsPaths()
	for n, unit := range w.units {
		if unit == nil {
			continue
		}
		name := w.nameOf(n)
		if unit.NamesDependency() && out.Tried == nil {
			w.cannotTell("cannot tell which file the #pragma in " + name + " depends on")
		}
		if seen && holdsClock && unit.UsesClock() || !seen && unit.ExpandsClock(all) {
			clockIn = max(clockIn, name) // the same one each time
		}
		// What the toolchain's own headers do with __FILE__ shows in the image.
		own := n.kind != systemFile && n.kind != builtinText && !inCCCL(name)
		if file := w.pathOf(n); seen && own && file != "" {
			usesPath = usesPath || named[path.Base(file)] || strings.ContainsAny(file, `"\`)
		}
		if own || n.kind == systemFile && !w.sys.isStandard(name) && !inCCCL(name) {
			usesPath = usesPath || unit.AsksForPath() && (!seen || out.AsksPosition) || (!seen || remapped) && unit.ExpandsPath(all)
		}
	}
	if seen && !holdsClock {
		return clockIn, usesPath
	}
	if in, ok := cpp.PastesClock(w.units); ok {
		clockIn = cmp.Or(clockIn, w.nameOf(in))
	}
	return clockIn, usesPath
}

// namesAssemblerInput reports whether a stretch of a string may be a directive that reads a file.
func namesAssemblerInput(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, ".incbin") || strings.Contains(text, ".include ") || strings.HasSuffix(text, ".include")
}

func (w *walker) remapsPaths() bool {
	return slices.ContainsFunc(w.options.Host(), func(word string) bool { return strings.Contains(word, "prefix-map") })
}

// sparesSource reports whether the preprocessed text shows that no code has the source's own path.
func (w *walker) sparesSource(out *cuda.Output) bool {
	if out.Strings == nil || out.AsksPosition || w.job.File == "" || strings.ContainsAny(w.job.File, `"\`) || w.remapsPaths() {
		return false
	}
	for text := range out.Strings {
		if strings.Contains(text, path.Base(w.job.File)) {
			return false
		}
	}
	return true
}

// holdsClock reports whether some string looks like a value of __DATE__, __TIME__ or __TIMESTAMP__.
func holdsClock(texts map[string]bool) bool {
	for text := range texts {
		for _, layout := range [...]string{"Jan _2 2006", time.TimeOnly, time.ANSIC} {
			if len(text) != len(layout) {
				continue
			}
			if _, err := time.Parse(layout, text); err == nil {
				return true
			}
		}
	}
	return false
}

// inCCCL reports whether a header belongs to a copy of libcu++, CUB or Thrust,
// such as CuPy brings. Like the toolkit's own, it puts __FILE__ only in messages.
func inCCCL(path string) bool {
	return slices.ContainsFunc([]string{"/cuda/std/", "/cub/util_", "/thrust/detail/", "/thrust/system/"}, func(part string) bool {
		return strings.Contains(path, part)
	})
}
