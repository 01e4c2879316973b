package nvrtc_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvrtc"
)

// variantsMatch compiles a source once for each list of defines, and compares each
// result with a plain compile's. It returns how many were made through a header.
// The heavy header includes extra.
func variantsMatch(t *testing.T, toolkit, extra, source string, variants ...[]string) (uses int) {
	t.Helper()
	return variantsMatchAs(t, cuda.PTX, toolkit, extra, "#include <cute/heavy.h>\n"+source, variants...)
}

// variantsMatchAs is the same for a whole source, which has another name in each variant.
func variantsMatchAs(t *testing.T, format cuda.Format, toolkit, extra, source string, variants ...[]string) (uses int) {
	t.Helper()
	lib, log := openLogging(t, toolkit)
	if before(lib, "12.8") {
		t.Skip("this NVRTC cannot precompile")
	}
	dir := t.TempDir()
	writeHeavy(t, dir+"/cute", 7000)
	testenv.WriteFile(t, filepath.Join(dir, "cute/extra.h"), extra+"\n")
	job := as(format, text(source))
	job.Include = []string{dir}
	plainly := pch.With(t.Context(), pch.Sharing{Off: true})
	for i, defines := range variants {
		job.Name, job.Defines = fmt.Sprintf("variant%d.cu", i), defines
		got, gotErr := lib.Compile(t.Context(), job, nvrtc.Variants)
		want, wantErr := lib.Compile(plainly, job, nvrtc.Alone)
		require.Equal(t, wantErr, gotErr, job.Defines)
		assert.Equal(t, want, got, job.Defines)
	}
	return countUses(log)
}

// eachPrecompiler is for tests that need none of a toolkit's headers. The releases
// keep their memory in different ways.
func eachPrecompiler(t *testing.T, test func(t *testing.T, toolkit string)) {
	t.Parallel()
	names := []string{"cuda13", "nvrtc13.4"}
	if testenv.Long() {
		names = append(names, "cuda12.8", "cuda12", "cuda13.1", "cuda13.2")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, testenv.Prefix(t, name)) })
	}
}

const addsTile = "__global__ void k(int* p) { *p = value() + TILE + __LINE__; }\n"

func TestVariantsShareAHeaderThatUsesNoneOfTheirDefines(t *testing.T) {
	eachPrecompiler(t, func(t *testing.T, toolkit string) {
		assert.Equal(t, 4, variantsMatch(t, toolkit, "#define EXTRA 0 // TILE", addsTile,
			[]string{"TILE=1"}, []string{"TILE=(2 + 3)", "OTHER"}, []string{"TWICE(x, ...)=x * 2", "TILE=TWICE(4, 5)"}, []string{"TILE"}))
	})
}

func TestADefineThatAHeaderUsesIsNeverMovedPastIt(t *testing.T) {
	const choose = "\n#define EXTRA 1\n#else\n#define EXTRA 2\n#endif"
	eachPrecompiler(t, func(t *testing.T, toolkit string) {
		for name, extra := range map[string]string{
			"ifdef":       "#ifdef FLAG" + choose,
			"defined":     "#if defined(FLAG)" + choose,
			"if":          "#if FLAG == 5" + choose,
			"pasted":      "#define JOIN(a, b) a##b\n#if JOIN(FL, AG) == 5" + choose,
			"spliced":     "#ifdef FL\\\nAG" + choose,
			"undefined":   "#undef FLAG\n#define EXTRA 0",
			"pushed":      "#pragma push_macro(\"FLAG\")\n#define EXTRA 0\n#pragma pop_macro(\"FLAG\")",
			"default":     "#ifndef FLAG\n#define FLAG 9\n#endif\n#define EXTRA FLAG",
			"redefined":   "#define FLAG 5\n#define EXTRA FLAG",
			"required":    "#define EXTRA FLAG",
			"a parameter": "__device__ inline int twice(int FLAG) { return 2; }\n#define EXTRA 0",
			"in a string": "#define TEXT(x) #x\n#define EXPANDED(x) TEXT(x)\n#define EXTRA sizeof(EXPANDED(FLAG))",
			"in a pragma": "#define EXTRA 0\nconstexpr int FLAG_ = 1;\n__device__ inline void f(int* p) {\n#pragma unroll FLAG\nfor (int i = 0; i < 99; i++) p[i]++; }",
		} {
			t.Run(name, func(t *testing.T) {
				variantsMatch(t, toolkit, extra, "#ifdef FLAG\n__device__ int flag = FLAG;\n#endif\n"+addsTile,
					[]string{"TILE=1"}, []string{"TILE=2", "FLAG=5"}, []string{"TILE=3", "FLAG=66"}, []string{"TILE=4"})
			})
		}
	})
}

func TestADefineIsNeverMovedPastWhatFollowsTheSourcesOwnStop(t *testing.T) {
	t.Parallel()
	const source = "#include <cute/heavy.h>\n#pragma nv_hdrstop\n#ifdef FLAG\n#define TILE 1\n#else\n#define TILE 2\n#endif\n#include <cute/heavy.h>\n"
	assert.Equal(t, 2, variantsMatchAs(t, cuda.PTX, testenv.NVRTC(t), "#define EXTRA 0", source+addsTile, []string{"FLAG"}, []string{"OTHER"}, []string{"FLAG"}))
}

func TestAPrefixMayEndWithAConditional(t *testing.T) {
	eachPrecompiler(t, func(t *testing.T, toolkit string) {
		const source = "#ifndef WITHOUT\n#include <cute/heavy.h>\n#endif\n" + addsTile
		assert.Equal(t, 2, variantsMatchAs(t, cuda.PTX, toolkit, "#define EXTRA 0", source, []string{"TILE=1"}, []string{"TILE=2"}))
	})
}

func TestWhatAHeaderCausesAtTheEndOfACompileIsAsInAPlainOne(t *testing.T) {
	eachPrecompiler(t, func(t *testing.T, toolkit string) {
		for name, c := range map[string]struct {
			extra string
			uses  int
		}{
			"an unused variable":            {"namespace { __device__ int idle; }", 2},
			"an undefined function":         {"static int missing();\ninline int f() { return missing(); }", 0},
			"a warning in an instantiation": {"template <class T> int g(T x) { return x < 0; }\ninline int f() { return g(1u); }", 2},
			"an error in an instantiation":  {"template <class T> int g(T x) { return x.none; }\nint f() { return g(1u); }", 0},
			"a template that comes later":   {"template <class T> __device__ int later(T);\n__device__ int f() { return later(1); }", 2},
		} {
			const source = "template <class T> __device__ int later(T x) { return x; }\n" + addsTile
			assert.Equal(t, c.uses, variantsMatch(t, toolkit, "#define EXTRA 0\n"+c.extra, source, []string{"TILE=1"}, []string{"TILE=2"}), name)
		}
	})
}

func TestOtherDefinesStillMovePastAHeaderThatNeedsOne(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 2, variantsMatch(t, testenv.NVRTC(t), "#define EXTRA FLAG", addsTile,
		[]string{"TILE=1", "FLAG=5"}, []string{"TILE=2", "FLAG=5"}, []string{"TILE=3", "FLAG=5"}))
}

func TestDefinesThatReadOtherwiseInAFileGiveAPlainCompilesResult(t *testing.T) {
	t.Parallel()
	variantsMatch(t, testenv.NVRTC(t), "#define EXTRA 0", addsTile,
		[]string{"TILE=1"}, []string{"TILE=2 // c"}, []string{"TILE=3 /* c"}, []string{`TILE=4\`}, []string{"TILE=5", "TILE=6"},
		[]string{"TILE=7", "int=short"}, []string{"TILE=8", "threadIdx=0"}, []string{"TILE=9", "defined"}, []string{"TILE="}, []string{"TILE=1 +"},
		[]string{`TILE='`}, []string{"TILE=## 1"}, []string{"TILE=1", "F(x,x)=1"})
}

func TestAWarningAboutAMovedDefineIsAPlainCompiles(t *testing.T) {
	t.Parallel()
	variantsMatch(t, testenv.NVRTC(t), "#define EXTRA 0", "#define TILE 3\n"+addsTile, []string{"TILE=1"}, []string{"TILE=3"}, []string{"TILE=2"})
}

func TestAWarningNamesNoOtherVariantsSource(t *testing.T) {
	t.Parallel()
	for _, start := range []string{
		"#define A 1\n#include <cute/heavy.h>\n#define A 2\n",
		"#def\\\nine A 1\n#include <cute/heavy.h>\n#define A 2\n",
		"#ifndef WITHOUT\n#include <cute/heavy.h>\n#pragma unroll\n#endif\n",
	} {
		variantsMatchAs(t, cuda.PTX, testenv.NVRTC(t), "#define EXTRA 0", start+addsTile, []string{"TILE=1"}, []string{"TILE=2"})
	}
}

func TestAHeaderThatWarnsOfUndefinedMacrosIsShared(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 2, variantsMatch(t, testenv.NVRTC(t), "#define EXTRA 0\n#pragma nv_diag_warning 193", addsTile, []string{"TILE=1"}, []string{"TILE=2"}))
}

func TestAnEnumeratorIsSpelledAsInAPlainCompile(t *testing.T) {
	const (
		scoped  = "#define EXTRA 0\nnamespace n { enum E { a }; }\n"
		length  = "template <auto V> constexpr int length() { return sizeof(__PRETTY_FUNCTION__); }\n"
		asserts = "template <auto V> int length() { assert(threadIdx.x); return 1; }"
		calls   = "\n__global__ void k(int* p) { *p = length<n::a>() + TILE; }\n"
	)
	later := testenv.WriteFile(t, t.TempDir()+"/later.h", length)
	eachToolkitIfLong(t, func(t *testing.T, toolkit string) {
		for _, source := range []string{
			length + calls,
			`#include "` + later + `"` + calls,
			asserts + calls,
			"template <auto V> int length() { return 1u < 0 || threadIdx.x < 0; }" + calls,
		} {
			variantsMatch(t, toolkit, scoped, source, []string{"TILE=1"}, []string{"TILE=2"})
		}
		variantsMatch(t, toolkit, scoped+length, calls, []string{"TILE=1"})
		variantsMatch(t, toolkit, scoped+"#include <cuda/std/type_traits>", strings.Replace(length, "__PRETTY_FUNCTION__", "_CCCL_BUILTIN_PRETTY_FUNCTION()", 1)+calls, []string{"TILE=1"})
		variantsMatchAs(t, cuda.LTOIR, toolkit, scoped, "#include <cute/heavy.h>\n"+asserts+calls, []string{"TILE=1"})
	})
}
