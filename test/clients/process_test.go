package clients

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestThreadsAndForkedChildrenShareCompiles(t *testing.T) {
	u := sanitized(t)
	u.same(calls(t, "source", usesV, "-DV=N", arch, "threads", "8", "fork", "threads", "4")...)
	assert.Equal(t, "compiled 2, hits 14", u.counts())
}

func TestEveryGenerationOfForkedChildrenIsServed(t *testing.T) {
	u := sanitized(t)
	u.run(calls(t, "source", simple, arch, "compile", "fork", "compile", "fork", "compile", "fork", "compile")...)
	assert.Equal(t, "compiled 1, hits 14", u.counts())
}

func TestTheProgramSeesNoChildAndMayCloseAnyDescriptor(t *testing.T) {
	u := sanitized(t)
	assert.Contains(t, u.same(calls(t, "source", simple, arch, "compile", "children", "reopen", "own", "compile")...), "children: 0, signals: 0")
	own, err := os.ReadFile(u.dir + "/own")
	require.NoError(t, err)
	assert.Empty(t, own)
	assert.Equal(t, "compiled 1, hits 1", u.counts())
}

func TestAProgramGoesOnWhileItsResultIsStored(t *testing.T) {
	u := newUser(t, kernelc(t))
	var stored atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			http.NotFound(w, r)
			return
		}
		stored.Store(assert.Eventually(t, func() bool { return os.Remove(u.dir+"/went-on") == nil }, 20*time.Second, 10*time.Millisecond))
	}))
	defer server.Close()
	u.with("KERNELC_REMOTE=" + server.URL).run(calls(t, "source", simple, arch, "compile", "shell", ">went-on")...)
	assert.True(t, stored.Load())
}

func TestHeadersThatAProgramRemovesAfterItsCompileCostNoEntry(t *testing.T) {
	u := newUser(t, kernelc(t))
	steps := []string{"shell", "mkdir made; echo '#define V 1' >made/v.h", "compile", "shell", "rm -r made"}
	u.run(calls(t, slices.Concat([]string{"source", "#include <v.h>\n" + usesV, "-Imade", arch}, steps, steps)...)...)
	assert.Equal(t, "compiled 1, hits 1", u.counts())
}

func TestAFailureOfKernelcCostsOneWarning(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, warning string }{
		"is missing": {"", "No such file"},
		"dies":       {"head -c 1 >/dev/null", "has ended"},
		"hangs":      {"exec 2>&-; sleep 8", "does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, installed(t, "impatient", "-DPATIENCE=2"))
			if c.script != "" {
				testenv.WriteScript(t, u.dir+"/helper", c.script)
			}
			argv := calls(t, "source", simple, arch, "compile", "compile", "compile", "compile", "compile")
			stdout, stderr := u.exec(append([]string{u.kernelc, "run", "env", "KERNELC_RUN=" + u.dir + "/helper"}, argv...)...)
			assert.Equal(t, u.plain(argv...), stdout)
			assert.Regexp(t, `^kernelc: warning: NVRTC compiles without the cache: .*`+c.warning+`.*\n$`, stderr)
		})
	}
}

func TestAKilledHelperIsReplaced(t *testing.T) {
	u := newUser(t, kernelc(t))
	helper := testenv.WriteScript(t, u.dir+"/helper", "echo $$ >pid; exec "+u.kernelc+` "$@"`)
	const kill = `read pid <pid; kill -9 $pid; while [ -e /proc/$pid/fd/0 ]; do sleep 0.05; done; sleep 0.2`
	output := u.run(append([]string{"env", "KERNELC_RUN=" + helper}, calls(t, "source", simple, arch, "compile", "compile", "shell", kill, "compile")...)...)
	assert.Equal(t, 3, strings.Count(output, "compile: 0\n"))
	assert.Equal(t, "compiled 0, hits 1", u.counts(), "the first one's counts are lost with it")
}

func TestALibraryThatIsReplacedAfterLoadingCompilesItself(t *testing.T) {
	u := newUser(t, kernelc(t))
	u.plain("sh", "-c", `cp -L "$0" "${0%/*}"/libnvrtc-builtins.so.12.0 .`, nvrtcOf(t, "cuda12.0"))
	output := u.run(opening(t, "./libnvrtc.so.12", "loader", "shell", "ln -sf "+testenv.NVRTC(t)+" libnvrtc.so.12", "source", simple, arch, "compile")...)
	assert.Contains(t, output, "release 12.0")
	assert.Equal(t, "compiled 0, hits 0, usage 1", u.counts())
}

func TestTheLibraryIsTheLoadedFileWhereverItsNameLeadsAtTheFirstCall(t *testing.T) {
	u := newUser(t, kernelc(t))
	old := nvrtcOf(t, "cuda12.0")
	u = u.with("LD_LIBRARY_PATH=lib:" + builtins(t))
	u.plain("sh", "-c", `mkdir -p lib other/lib; ln -s "$0" lib; ln -s "$1" other/lib`, old, nvrtcOf(t, "cuda12"))
	output := u.run(client(t, "linked12", "-DLINKED", old), "cd", "other", "source", simple, arch, "compile")
	assert.Contains(t, output, "release 12.0")
	assert.Equal(t, "compiled 1, hits 0", u.counts())
}

func TestAProgramWithAddressSanitizerStartsWhereverItsOptionsComeFrom(t *testing.T) {
	u := newUser(t, kernelc(t))
	u.same(client(t, "own-defaults", "-DASAN_DEFAULTS"), "loader")
	u.same("env", "ASAN_OPTIONS=detect_leaks=0", client(t, "client"), "loader")
}

func TestAPreloadedTracerSeesWhatItWouldAlone(t *testing.T) {
	tracer := build(t, "tracer.so", func(path string) error {
		return command("gcc", "-shared", "-fPIC", "testdata/tracer.c", "-o", path, "-ldl")
	})
	u := newUser(t, kernelc(t)).with("LD_PRELOAD="+tracer, "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0")
	output := u.same(client(t, "client"), "global", testenv.NVRTC(t), "source", simple, arch, "compile")
	assert.Contains(t, output, "traced: //")
	assert.Equal(t, "compiled 0, hits 0, usage 1", u.counts())
}

func TestTheUsersOwnPreloadStaysFirstAndRunsNest(t *testing.T) {
	u := newUser(t, kernelc(t)).with("LD_PRELOAD=libm.so.6")
	preloads := u.run("printenv", "LD_PRELOAD")
	assert.Regexp(t, `^libm.so.6:/[^:]+/libkernelc-nvrtc-[^:]+\n$`, preloads)
	assert.Equal(t, preloads, u.run(u.kernelc, "run", "printenv", "LD_PRELOAD"))

	// As when a launcher has brought the variables from another node.
	stdout, _ := u.with("LD_PRELOAD=/elsewhere/libkernelc-nvrtc-1.so libm.so.6").exec(u.kernelc, "run", "printenv", "LD_PRELOAD")
	assert.Equal(t, preloads, stdout)
}

func TestWithoutACCompilerOnlyAShippedLibraryServes(t *testing.T) {
	u := newUser(t, kernelc(t))
	u = u.with("PATH="+u.dir, "HOME="+t.TempDir())
	argv := append([]string{u.kernelc, "run"}, calls(t, "source", simple, arch, "compile")...)
	stdout, stderr := u.exec(argv...)
	assert.Contains(t, stdout, "compile: 0\n")
	assert.Contains(t, stderr, "there is no cc, gcc or clang on the PATH")

	prefix := filepath.Join(u.dir, "with blank")
	require.NoError(t, command("cp", "-rl", filepath.Join(installed(t, "impatient", "-DPATIENCE=2"), "../.."), prefix))
	argv[0] = prefix + "/bin/kernelc"
	assert.Equal(t, stdout, u.plain(argv...))
	assert.Equal(t, "compiled 1, hits 0", u.counts())
}

func TestKernelcsOwnBackEndWorksUnderRun(t *testing.T) {
	u := newUser(t, kernelc(t))
	u.write("k.cu", "#include <math.h>\n"+simple)
	u.with("KERNELC_NVRTC="+testenv.NVRTC(t)).run(u.kernelc, "compile", "--backend", "nvrtc", "--arch", "sm_80", "k.cu")
	assert.Equal(t, "compiled 1, hits 0", u.counts())
}

func TestARecordingIsWarmedAndItsBundleServesWithoutCompiling(t *testing.T) {
	u := sanitized(t)
	u.write("inc/v.h", "#define V 3\n")
	argv := func(random string) []string {
		return calls(t, "source", "", "compile",
			"source", "#include <v.h>\n"+usesV, "name", "/gone/"+random+"/k.cu", "-Iinc", "-DLIST=1,2", "-arch=compute_80", "compile",
			"source", "#include </t.h>", "header", "/t.h", template, "expression", "k<int>", arch, "compile")
	}
	recording := u.with("KERNELC_RECORD=seen.yaml")
	recording.run(argv("one")...)
	recording.run(argv("two")...)

	login := u.with("KERNELC_CACHE_DIR=" + t.TempDir())
	stdout, _ := login.exec(u.kernelc, "warm", "seen.yaml")
	assert.Equal(t, "3 kernels: 3 compiled, 0 cached, 0 failed\n", stdout)
	login.exec(u.kernelc, "cache", "export", "seen.bundle", "seen.yaml")
	assert.Contains(t, login.plain(u.kernelc, "cache", "verify", "--recompile"), "3 skipped", "a stored entry must not choose a library to load")

	node := u.with("KERNELC_CACHE_DIR="+t.TempDir(), "KERNELC_CACHE_ONLY=1")
	node.exec(u.kernelc, "cache", "import", "seen.bundle")
	node.same(argv("three")...)
	assert.Equal(t, "compiled 0, hits 3", node.counts())

	assert.Regexp(t, `compile: 6\n.*\nkernelc: .*KERNELC_CACHE_ONLY`, node.run(calls(t, "source", simple, arch, "compile")...))
	assert.Contains(t, node.run(opening(t, nvrtcOf(t, "cuda12.0"), "source", "", "compile")...), "compile: 6\n", "another release's entry was served")
}
