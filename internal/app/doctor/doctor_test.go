package doctor

import (
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvcc"
	"github.com/kernelc/kernelc/nvrtc"
)

// gpus returns the environment of a stand-in driver that can run the test kernel.
func gpus(t *testing.T, cfg fakecuda.Config) []string {
	t.Helper()
	driver := fakecuda.New(t, cfg)
	driver.Emulate(t, testKernel, "answer")
	return append(driver.Env(), "CUDA_VISIBLE_DEVICES=0,1")
}

func TestAHealthyNodeCompilesAndRunsAKernel(t *testing.T) {
	t.Parallel()
	env := gpus(t, fakecuda.Config{Archs: []string{"sm_80", "sm_90"}, Version: 99000})
	dir := t.TempDir()
	r := examine(t, append(env, hostPATH(), "CUDA_HOME="+testenv.Toolkit(t), "KERNELC_CACHE_DIR="+dir))
	assert.True(t, r.OK)
	expect(t, r.Checks, "nvcc", OK, "found through CUDA_HOME")
	expect(t, r.Checks, "host compiler", OK, "compiled a test kernel for sm_80 and sm_90")
	expect(t, r.Checks, "nvrtc", OK, "compiled a test kernel for sm_80 and sm_90")
	expect(t, r.Checks, "back end", OK, "nvcc by default")
	expect(t, r.Checks, "versions", OK, "driver for 99.0")
	expect(t, r.Checks, "launch", OK, "ran on 2 GPUs")
	expect(t, r.Checks, "node cache", OK, dir, "locks work")
	expect(t, r.Checks, "hooks", OK, "LD_PRELOAD")
	expect(t, r.Checks, "stand-in", OK, "to the cache")
	usage, err := cache.NewDir(cache.DirConfig{Path: dir}).Usage(t.Context())
	require.NoError(t, err)
	assert.Zero(t, usage.Entries)
}

func TestWithNothingInstalledTheReportSaysWhatToInstall(t *testing.T) {
	t.Parallel()
	_, noNVCC := nvcc.Find("", nil)
	_, noNVRTC := nvrtc.Find("", nil)
	if noNVCC == nil || noNVRTC == nil {
		t.Skip("this machine has a toolkit in a default place")
	}
	r := examine(t, nil)
	assert.False(t, r.OK)
	expect(t, r.Checks, "nvcc", Note, "not found")
	expect(t, r.Checks, "back end", Fault, "install a CUDA toolkit")
	expect(t, r.Checks, "node cache", OK, ".cache/kernelc")

	assert.True(t, examine(t, []string{"KERNELC_CACHE_ONLY=1"}).OK)

	r = examine(t, []string{"KERNELC_NVRTC=" + testenv.NVRTC(t)})
	assert.True(t, r.OK)
	expect(t, r.Checks, "back end", OK, "nvrtc by default, since there is no nvcc")
}

func TestWithoutACCompilerTheHooksAreANote(t *testing.T) {
	t.Parallel()
	expect(t, examine(t, withoutToolkit()).Checks, "hooks", Note, "no cc, gcc or clang")
}

func TestWrongSettingsAreFaultsAndTheRestIsStillExamined(t *testing.T) {
	t.Parallel()
	file := testenv.WriteFile(t, filepath.Join(t.TempDir(), "file"), "")
	r := examine(t, append(withoutToolkit(), "KERNELC_MAX_SIZE=much", "KERNELC_MPI_LIB="+file, "KERNELC_SHARED_DIR="+file))
	expect(t, r.Checks, "settings", Fault, "KERNELC_MAX_SIZE")
	expect(t, r.Checks, "nvcc", Fault, "/nonexistent", "remedy: set KERNELC_NVCC")
	expect(t, r.Checks, "nvrtc", Fault, "/nonexistent", "remedy: set KERNELC_NVRTC")
	expect(t, r.Checks, "mpi", Fault, file, "remedy: set KERNELC_MPI_LIB")
	expect(t, r.Checks, "shared cache", Fault, "not a directory", "remedy: set KERNELC_SHARED_DIR")
	expect(t, r.Checks, "node cache", OK)
}

func TestAnUnsupportedHostCompilerIsFoundByCompiling(t *testing.T) {
	t.Parallel()
	gcc := testenv.WriteScript(t, filepath.Join(t.TempDir(), "gcc"), `exec gcc -U__GNUC__ -D__GNUC__=99 "$@"`)
	r := examine(t, append(withoutToolkit(), hostPATH(), "KERNELC_NVCC="+testenv.NVCC(t), "NVCC_CCBIN="+gcc))
	expect(t, r.Checks, "nvcc", OK, "named by KERNELC_NVCC")
	expect(t, r.Checks, "host compiler", Fault, "unsupported GNU version", "NVCC_CCBIN")
}

func TestAToolkitThatSuitsNeitherDriverNorGPUIsAFault(t *testing.T) {
	t.Parallel()
	env := gpus(t, fakecuda.Config{Archs: []string{"sm_70"}, Version: 12020})
	r := examine(t, slices.Concat(env, withoutToolkit(), []string{"KERNELC_NVRTC=" + testenv.Prefix(t, "cuda13")}))
	expect(t, r.Checks, "nvrtc", Fault, "cannot compile for this node's sm_70")
	expect(t, r.Checks, "versions", Fault, "no newer than 12.2")
}

func TestAFailingLaunchIsAFault(t *testing.T) {
	t.Parallel()
	env := append(gpus(t, fakecuda.Config{}), fakecuda.Fault{Func: "cuLaunchKernel", Code: 999}.Env())
	r := examine(t, slices.Concat(env, withoutToolkit(), []string{"KERNELC_NVRTC=" + testenv.NVRTC(t)}))
	expect(t, r.Checks, "launch", Fault, "GPU 0", "cuLaunchKernel")
	expect(t, r.Checks, "back end", Note, "--backend nvrtc")
}

func TestACrashingDriverDoesNotCostTheReport(t *testing.T) {
	t.Parallel()
	lib := library(t, "libcuda.so.1", "int cuDriverGetVersion(int *v) { return *(volatile int *)0; }")
	r := examine(t, append(withoutToolkit(), "LD_LIBRARY_PATH="+filepath.Dir(lib)))
	expect(t, r.Checks, "driver", Fault, "the probe crashed", "SIGSEGV")
	expect(t, r.Checks, "node cache", OK)
}

func TestAHungLibraryDoesNotCostTheReport(t *testing.T) {
	t.Parallel()
	lib := library(t, "libmpi.so", "#include <unistd.h>\n__attribute__((constructor)) void hang(void) { for (;;) pause(); }")
	r := examine(t, append(withoutToolkit(), "KERNELC_MPI_LIB="+lib, "TIMEOUT=2s"))
	expect(t, r.Checks, "mpi", Fault, "no answer within 2s")
	expect(t, r.Checks, "settings", OK)
}

func TestAFileSystemWithoutLocksIsReported(t *testing.T) {
	t.Parallel()
	r := examine(t, withoutToolkit(), program(t, "strace"), "-f", "--seccomp-bpf", "-o", os.DevNull, "-e", "trace=flock", "-e", "inject=flock:error=ENOSYS")
	expect(t, r.Checks, "node cache", Warning, "locks do not work", "function not implemented", "-o flock")
}

func TestTheRemoteTierIsTriedWithItsToken(t *testing.T) {
	t.Parallel()
	const token = "a-token-of-the-test"
	handler, err := remote.NewHandler(remote.HandlerConfig{Store: cache.NewDir(cache.DirConfig{Path: t.TempDir()}), Tokens: []string{token}})
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()
	for given, status := range map[string]Status{token: OK, "another-token": Fault} {
		r := examine(t, append(withoutToolkit(), "KERNELC_REMOTE="+server.URL, "KERNELC_REMOTE_TOKEN="+given))
		expect(t, r.Checks, "remote cache", status, server.URL)
		text, err := json.Marshal(r)
		require.NoError(t, err)
		assert.NotContains(t, string(text), given)
	}
}
