package compiler_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// hitsAfterPreprocessing checks that a new process finds an entry by the second key.
func (w *world) hitsAfterPreprocessing(value int) {
	w.t.Helper()
	w.restart()
	x, err := open(w.t, w.cfg).Explain(w.t.Context(), w.req)
	require.NoError(w.t, err)
	require.True(w.t, x.Hit && x.Preprocessed, "%+v", x)
	require.Equal(w.t, value, storedValue(w.t, w.compile()))
	require.Zero(w.t, w.running.Stats().Compiled)
	require.EqualValues(w.t, 1, w.running.Stats().Preprocessed)
}

// hitsAtOnce checks that a new process finds an entry by the first lookup.
func (w *world) hitsAtOnce(value int) {
	w.t.Helper()
	w.restart()
	require.Equal(w.t, value, storedValue(w.t, w.compile()))
	require.Zero(w.t, w.running.Stats().Compiled+w.running.Stats().Preprocessed)
}

func TestWhatThePreprocessorDropsCostsNoCompile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>")
	w.define("a/a.h", 1)
	w.compiles(1)
	for _, edit := range []func(){
		func() { w.write("a/a.h", "// a comment\n\n#define V 1") },
		func() { w.write("a/a.h", "#define V 1\n#define BUILT __DATE__") },
		func() { w.req.Defines = append(w.req.Defines, "UNUSED") },
		func() { w.req.Options = []string{"-Xcompiler", "-pipe,-ffunction-sections"} },
	} {
		edit()
		w.hitsAfterPreprocessing(1)
		w.hitsAtOnce(1)
	}
	w.req.Options = append(w.req.Options, "--threads", "4")
	w.hitsAtOnce(1)
}

func TestBehindAWrapperOnlyNewCodeIsCompiledBeforeItsPreprocessorEnds(t *testing.T) {
	t.Parallel()
	cfg, compiles := newConfig(t), testenv.WriteFile(t, t.TempDir()+"/compiles", "")
	cfg.NVCC = testenv.WriteScript(t, t.TempDir()+"/nvcc", fmt.Sprintf(`case $* in
-ptx*) echo >>%[1]q;;
-E*-dI*) for i in $(seq 600); do [ -s %[1]q ] && break; sleep 0.1; done; [ -s %[1]q ] || echo late >>%[1]q;;
esac
exec %[2]q "$@"`, compiles, testenv.NVCC(t)))
	w := newWorld(t, cfg, compiler.NVCC, "#include <a.h>")
	oneEarlyCompile := func(do func()) {
		t.Helper()
		testenv.WriteFile(t, compiles, "")
		do()
		log, err := os.ReadFile(compiles)
		require.NoError(t, err)
		assert.Equal(t, "\n", string(log))
	}
	compile := func() { assert.Equal(t, compiler.Compiled, w.compile().Origin) }
	oneEarlyCompile(func() {
		w.define("a/a.h", 1)
		compile()
		w.hitsAtOnce(1)
		w.write("a/a.h", "// a comment\n#define V 1\n#define WHEN __DATE__")
		w.hitsAfterPreprocessing(1)
		w.req.Defines = append(w.req.Defines, "UNUSED")
		w.hitsAfterPreprocessing(1)
		w.req.Options = append(w.req.Options, "-Xcompiler", "-Wall")
		w.hitsAfterPreprocessing(1)
	})
	w.write("a/a.h", "#define V (W + 1)")
	w.req.Defines = []string{"W=1"}
	oneEarlyCompile(compile)
	w.req.Defines = []string{"W=2"}
	oneEarlyCompile(compile)
}

func TestAFileThatGoesBetweenAWrappersTwoRunsKeepsTheResultFromBeingStored(t *testing.T) {
	vanishing := func(name string) func(*world) {
		return func(w *world) {
			w.write(name, "enum { V = __builtin_LINE() };")
			w.write("b/h.h", "\nenum { V = __builtin_LINE() };")
			w.cfg.NVCC = testenv.WriteScript(w.t, w.t.TempDir()+"/nvcc", fmt.Sprintf(`case $* in
*--dryrun*) ;;
-ptx*) %[1]q "$@" && : >%[2]q; exit;;
-E*-dI*) for i in $(seq 600); do [ -e %[2]q ] && break; sleep 0.1; done; rm -f %[3]q;;
esac
exec %[1]q "$@"`, testenv.NVCC(w.t), w.t.TempDir()+"/compiled", w.path(name)))
			w.running = open(w.t, w.cfg)
			assert.Equal(w.t, 1, storedValue(w.t, w.compile()))
			assert.EqualValues(w.t, 1, w.running.Stats().NotStored[compiler.ReasonEdited])
			w.misses(2)
		}
	}
	playScenarios(t, []scenario{
		{"Shadow", compiler.NVCC, "#define H <h.h>\n#include H", vanishing("a/h.h")},
		{"Probe", compiler.NVCC, "#define H <x.h>\n#if __has_include(H)\n#define V 1\n#else\n#define V 2\n#endif", vanishing("a/x.h")},
	})
}

func TestAHostFlagThatIsNotTrackedIsJudgedByThePreprocessorEachTime(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "")
	w.write("flags", "-DV=1")
	w.req.Options = []string{"-Xcompiler", "@" + w.path("flags")}
	w.compiles(1)
	w.hitsAfterPreprocessing(1)
	w.hitsAfterPreprocessing(1)
	w.write("flags", "-DV=2")
	w.compiles(2)
}

func TestPositionsAreThoseOfAFreshCompile(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		header  string
		options []string
	}{
		"__builtin_LINE":    {header: "#define V 1\n__attribute__((device)) int line = __builtin_LINE();"},
		"a warning":         {header: "#define V 1\n__attribute__((device)) void f() { int unused; }"},
		"debug information": {"#define V 1\n__attribute__((global)) void f(int *p) { *p = 0; }", []string{"-lineinfo"}},
		"quoted source":     {"#define V 1\n__attribute__((global)) void f(int *p) { *p = 0; }", []string{"-lineinfo", "--source-in-ptx"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>")
			w.req.Options = c.options
			w.write("a/a.h", c.header)
			before := w.compile()
			w.write("a/a.h", "\n"+c.header+" // quoted")
			after := w.compile()
			assert.Equal(t, compiler.Compiled, after.Origin)
			assert.NotEqual(t, string(before.Image)+before.Log, string(after.Image)+after.Log)
		})
	}
}

func TestWhatAWrapperAddsCanTieAnEntryToItsLinesAndItsDirectory(t *testing.T) {
	t.Parallel()
	const header = "#define V 1\n__attribute__((global)) void f(int *p) { *p = 0; }\nint host() { return 1; }"
	for name, c := range map[string]struct {
		format         compiler.Format
		toNVCC, toHost string
	}{
		"line information":             {format: compiler.PTX, toNVCC: "-lineinfo"},
		"relocatable code":             {format: compiler.Object, toNVCC: "-rdc=true"},
		"the host's debug information": {format: compiler.Object, toHost: "-g"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>")
			if w.req.Emit = c.format; c.format == compiler.Object {
				w.req.Defines = nil
			}
			host := testenv.WriteScript(t, t.TempDir()+"/host", "exec g++ "+c.toHost+` "$@"`)
			w.cfg.NVCC = testenv.WriteScript(t, t.TempDir()+"/nvcc", "exec "+w.cfg.NVCC+" -ccbin "+host+" "+c.toNVCC+` "$@"`)
			w.write("a/a.h", header)
			w.compile()
			w.write("a/a.h", "\n"+header)
			assert.Equal(t, compiler.Compiled, w.compile().Origin)
			w.restart()
			assert.Equal(t, compiler.Local, w.compile().Origin)

			moved := t.TempDir() + "/tree"
			w.rename(".", moved)
			w.req.Dir = moved
			assert.Equal(t, compiler.Compiled, w.compile().Origin)
		})
	}
}

func TestANameThatHoldsLTOIsNoOption(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>")
	w.rename("src/k.cu", "src/hamiltonian.cu")
	w.req.File = "src/hamiltonian.cu"
	w.define("a/a.h", 1)
	w.compiles(1)
	w.write("a/a.h", "// a comment\n#define V 1")
	w.hitsAfterPreprocessing(1)
}

func TestAnUnusedClockOrPathDoesNotStandInTheWayOfAHit(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		w := newWorld(t, newConfig(t), backend, "#include <a.h>")
		w.write("a/a.h", "#define V 1\n#define BUILT __DATE__\n#define WHERE __FILE__")
		w.compiles(1)
		w.rename("src", "moved")
		w.req.File = "moved/k.cu"
		w.hitsAtOnce(1)
	})
}

func TestAHeadersOwnPathDoesNotTieTheSourceToItsDirectory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>")
	w.write("a/a.h", "enum { V = sizeof(__FILE__) };")
	w.compiles(len("a/a.h") + 1)
	w.rename("src", "moved")
	w.req.File = "moved/k.cu"
	w.hitsAtOnce(len("a/a.h") + 1)
	w.rename("a", "elsewhere")
	w.req.Include = []string{"elsewhere"}
	w.compiles(len("elsewhere/a.h") + 1)
}

// Since glibc 2.38, assert takes its place from built-in functions.
func TestAnAssertTiesAnEntryToItsOwnPlaceAlone(t *testing.T) {
	t.Parallel()
	const header = `extern "C" __attribute__((device)) void __assert_fail(const char *, const char *, unsigned, const char *);
__attribute__((global)) void f() { __assert_fail ("x", __builtin_FILE (), __builtin_LINE (), __extension__ __PRETTY_FUNCTION__); }`
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>\n#include <checks.h>")
	w.write("a/a.h", "#define V 1\nstruct S;")
	w.write("a/checks.h", header)
	before := w.compile()
	w.write("a/a.h", "// a comment\n#define V 1\nstruct S;")
	w.restart()
	assert.Equal(t, compiler.Local, w.compile().Origin)
	w.write("a/checks.h", "\n"+header)
	lower := w.compile()
	assert.NotEqual(t, before.Image, lower.Image)
	w.rename("a", "b")
	assert.NotEqual(t, lower.Image, w.compile().Image)
}

func TestTextWithLineInformationIsStoredInEveryFormat(t *testing.T) {
	t.Parallel()
	b := &kernelBench{t: t, cfg: newConfig(t)}
	b.c = open(t, b.cfg)
	for _, format := range []compiler.Format{compiler.Cubin, compiler.Fatbin, compiler.Object} {
		a := b.build(compiler.Request{Source: storeKernel, Defines: []string{"V=1"}, Options: []string{"-lineinfo"}, Arch: arch, Backend: compiler.NVCC, Emit: format})
		assert.False(t, a.NamesSource)
		assert.Equal(t, format == compiler.Object, len(a.Headers) > 0)
	}
}

func TestAPathIsNoticedInAHeaderThatAMacroNames(t *testing.T) {
	t.Parallel()
	const header = "#define V sizeof(__FILE__)\n"
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		onDisk := newWorld(t, newConfig(t), backend, "#define NAME \"sub/a.h\"\n#if __has_include(\"sub/a.h\")\n#include NAME\n#endif")
		onDisk.write("src/sub/a.h", header)
		inMemory := newWorld(t, newConfig(t), backend, "#define NAME <a.h>\n#include NAME")
		inMemory.req.Headers = map[string]string{"a.h": header}
		for _, w := range []*world{onDisk, inMemory} {
			w.compiles(len("src/k.cu") + 1)
			w.rename("src", "moved")
			w.req.File = "moved/k.cu"
			w.compiles(len("moved/k.cu") + 1)
		}
	})
}

func TestWhatMakesOnlyThePreprocessorFailIsNoHit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prologue string
		options  []string
	}{
		"a missing directory": {options: []string{"-Xcompiler", "-Werror=missing-include-dirs"}},
		"a pragma's file":     {prologue: `#pragma GCC dependency "../b/f"`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, newConfig(t), compiler.NVCC, "#define V 1\n"+c.prologue)
			w.req.Options, w.req.Include = c.options, []string{"b"}
			w.write("b/f", "")
			w.compiles(1)
			require.NoError(t, os.RemoveAll(w.path("b")))
			_, err := open(t, w.cfg).Compile(t.Context(), w.req)
			assert.ErrorAs(t, err, new(*compiler.CompileError))
		})
	}
}

func TestAWarningTiesAnEntryOnlyToTheFilesThatItNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <a.h>\n#include <noisy.h>")
	const quiet, noisy = "#define V 1\nstruct S;", "__attribute__((device)) void f() { int unused; }"
	w.write("a/a.h", quiet)
	w.write("a/noisy.h", noisy)
	before := w.compile().Log
	require.Contains(t, before, "a/noisy.h(1)")
	w.write("a/a.h", "// a comment\n"+quiet)
	w.hitsAfterPreprocessing(1)
	assert.Equal(t, before, w.compile().Log)
	w.write("a/noisy.h", "\n"+noisy)
	assert.Contains(t, w.compile().Log, "a/noisy.h(2)")
}

func TestCompilesThatOnlyNVCCCanRunAreWatchedToo(t *testing.T) {
	t.Parallel()
	// No prediction can tell which file this names.
	const prologue = "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#include NAME(__CUDACC__)"
	for name, change := range map[string]func(*world){
		"preprocessed":    func(w *world) { w.req.Emit = compiler.Preprocessed },
		"no line markers": func(w *world) { w.req.Options = []string{"-Xcompiler", "-P"} },
		"threads": func(w *world) {
			w.req.Emit, w.req.Arch, w.req.Options = compiler.Fatbin, "sm_80,sm_90", []string{"-t2"}
		},
		"a wrapper": func(w *world) {
			w.req.Emit, w.req.Arch = compiler.Fatbin, "sm_80,sm_90"
			w.cfg.NVCC, _ = loggedNVCC(w.t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, newConfig(t), compiler.NVCC, prologue)
			change(w)
			w.define("b/1.h", 1)
			before := w.compile()
			w.restart()
			assert.Equal(t, compiler.Local, w.compile().Origin)
			assert.Zero(t, w.running.Stats().Preprocessed)
			w.define("a/1.h", 2)
			assert.NotEqual(t, before.Image, w.compile().Image)
		})
	}
}

// withSiteHeader gives the toolchain a directory like /usr/local/include, with the header site.h.
func (w *world) withSiteHeader(text string) {
	w.write("site/site.h", text)
	w.cfg.NVCC = testenv.WriteScript(w.t, w.path("bin/nvcc"), "exec "+w.cfg.NVCC+" -isystem "+w.path("site")+` "$@"`)
}

func TestAMovedSourceMissesIfASitesHeaderMeasuresItsPath(t *testing.T) {
	t.Parallel()
	for name, header := range map[string]string{
		"a macro":            "#define V sizeof(__FILE__)",
		"a default argument": "constexpr int n(const char *s = __builtin_FILE()) { return *s ? 1 + n(s + 1) : 1; }\ntemplate <int N> struct C { enum { v = N }; };\n#define V C<n()>::v",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, newConfig(t), compiler.NVCC, "#include <site.h>")
			w.withSiteHeader(header)
			w.req.Options = []string{"--expt-relaxed-constexpr"}
			w.compiles(len("src/k.cu") + 1)
			w.rename("src", "moved")
			w.req.File = "moved/k.cu"
			w.compiles(len("moved/k.cu") + 1)
		})
	}
}

func TestAnEntryOfTheFirstReleaseHitsUnlessItCouldBeStale(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#include <site.h>\n#if 0\nWHERE\n#endif")
	w.withSiteHeader("#define V 1\n#define WHERE sizeof(__FILE__)")
	w.compiles(1)
	require.NoError(t, w.running.AgeEntries(t.Context()))
	w.hitsAtOnce(1)

	w.rename("src", "moved")
	w.req.File, w.cfg.CacheOnly = "moved/k.cu", true
	w.hitsAtOnce(1)
	w.cfg.CacheOnly = false
	w.restart()
	w.compiles(1)
	w.hitsAtOnce(1)
}

func TestAnEntryOfTheFirstReleaseWithAWrappersLineInformationStaysInItsDirectory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#define V 1")
	w.cfg.NVCC = testenv.WriteScript(t, t.TempDir()+"/nvcc", "exec "+w.cfg.NVCC+` -lineinfo "$@"`)
	w.req.File, w.req.Dir = w.path(w.req.File), t.TempDir() // so that the recipes do not tell the directories apart
	w.compiles(1)
	require.NoError(t, w.running.AgeEntries(t.Context()))
	w.hitsAtOnce(1)
	w.req.Dir = t.TempDir()
	w.restart()
	w.compiles(1)
}

func TestAWrappersOwnDefineIsWatchedLikeTheUsers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#include NAME(WHICH)")
	w.cfg.NVCC = testenv.WriteScript(t, w.path("bin/nvcc"), "exec "+w.cfg.NVCC+` -DWHICH=h -DWHEN=__TIME__ "$@"`)
	w.define("b/h.h", 1)
	w.misses(1)
	w.define("a/h.h", 2)
	w.misses(2)
	w.write("a/h.h", "#define V sizeof(WHEN)")
	w.compiles(9)
	assert.EqualValues(t, 1, w.running.Stats().NotStored[compiler.ReasonClock])
}

func TestAWarningQuotesThePresentTextOfAFileThatOnlyLineNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t, newConfig(t), compiler.NVCC, "#define V 1\n#line 1 \"model.txt\"\n#warning here")
	for _, text := range []string{"the first model", "the second model"} {
		w.write("model.txt", text)
		w.misses(1)
		assert.Contains(t, w.compile().Log, text)
	}
}
