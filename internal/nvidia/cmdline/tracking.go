package cmdline

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Opaque says why the result of a compile with these options cannot be cached:
// one of them may make the compiler write or run something else, or make a
// stage after the preprocessor read a file. It returns "" if none does.
func (l List) Opaque() (reason string) {
	for _, o := range l {
		if !o.tracked() {
			return fmt.Sprintf("option %s may read or write files that are not tracked", strings.Join(o.Words, " "))
		}
	}
	return ""
}

// OpaqueForObject is Opaque for a compile in which the host compiler does more than preprocess.
func (l List) OpaqueForObject() (reason string) {
	for _, word := range l.Host() {
		if matches(word, hostCodeNamesAFile) {
			return fmt.Sprintf("the host compiler's option %s may read or write files that are not tracked", word)
		}
	}
	return l.Opaque()
}

func (o Option) tracked() bool {
	switch o.Name {
	case "compiler-bindir":
		// It is identified with the toolchain, which knows no working directory.
		return filepath.IsAbs(o.Value) || !strings.Contains(o.Value, "/") && !strings.HasPrefix(o.Value, ".")
	case "compiler-options":
		return !slices.ContainsFunc(o.Passed(), func(word string) bool {
			return slices.ContainsFunc(strings.Split(word, ","), func(part string) bool { return matches(part, hostWritesOrRuns) })
		})
	case "ptxas-options", "fatbin-options", "cudafe-options":
		return !slices.ContainsFunc(o.Passed(), func(word string) bool {
			return strings.ContainsAny(word, "/.@ ") || strings.Contains(word, "file") || matches(word, toolNamesAFile)
		})
	}
	return vocabulary()["--"+o.Name].harmless && !strings.ContainsAny(o.Value, " \t") // nvcc's shell would make further options of the rest
}

// Unlisted returns a flag for the host compiler whose effect may depend on the
// machine or on files other than headers, or that may change where headers are
// found. Only the preprocessor can say what such a request means today.
func (l List) Unlisted() (flag string) {
	for _, word := range l.Host() {
		if !matches(word, hostSelfContained) || matches(word, hostExceptions) || !matches(word, "-D* -U*") && strings.Contains(word, "native") {
			return word
		}
	}
	return ""
}

// SelectsProgram reports whether the options may choose code for the compiler
// to run: -Xcompiler -B, -wrapper, -fplugin, or a file of further options.
func (l List) SelectsProgram() bool { return l.Has("compiler-bindir") || l.Opaque()+l.Unlisted() != "" }

// In these lists a final "*" stands for any ending.
const (
	hostWritesOrRuns = `-B* -fplugin* -fpass-plugin* -wrapper -specs* --specs* -Xclang -M* -o* --output* -save-temps* --save-temps*
		-fdump* -ftime-* -time* -aux-info -fcompare-debug* -fdeps* -fmodule* -fpch* -d* -H -v --verbose -###`
	hostSelfContained = "-P -w -g* -O* -W* -D* -U* -f* -m* -std=* -ansi -pedantic* -pipe -pthread -rdynamic -shared -static* -l* -L*"
	hostExceptions    = `-Wp -Wp,* -Wmissing-include-dirs -Werror=missing-include-dirs -Wpoison-system-directories -m16 -m32 -mx32 -mllvm
		-mabi* -mglibc -mmusl -ffreestanding -fpreprocessed -fdirectives-only -fworking-directory -fauto-profile* -fprofile-* -fsanitize-*
		-fcanon* -fno-canon* -gcc*`
	hostCodeNamesAFile = `@* -P -S -E -fsyntax-only -Wa -Wa,* -Wp -Wp,* -Xassembler -Xpreprocessor -mllvm --coverage -coverage -ftest-coverage -fcoverage*
		-fprofile* -fcs-profile* -fauto-profile* -fbranch-probabilities -gsplit-dwarf* -fstack-usage -fcallgraph-info* -fopt-info*
		-fsave-optimization-record* -foptimization-record* -fsanitize-* -fxray* -fmemory-profile* -fdiagnostics-format* -fdiagnostics-add* -fdiagnostics-set*`
	toolNamesAFile = `-o --output* -optf* --options-file* -ias* --input* --apply-controls* --create* --embedded* --image* --dump* -dump*
		--gen_* --list* --xref* --error_output* --pch* --use_pch* --create_pch*`
)

func matches(word, patterns string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if stem, open := strings.CutSuffix(pattern, "*"); word == pattern || open && strings.HasPrefix(word, stem) {
			return true
		}
	}
	return false
}
