package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// cupyCompiles is how many times testdata/with_cupy.py calls NVRTC.
const cupyCompiles = 4

// withCuPy returns a user of CuPy and cuda.core, and the command line of their script.
func withCuPy(t *testing.T) (*user, []string) {
	prefix := testenv.Prefix(t, "cupy")
	driver := build(t, "driver/libcuda.so.1", func(path string) error {
		return command("gcc", "-shared", "-fPIC", "testdata/libcuda.c", "-o", path)
	})
	u := newUser(t, kernelc(t)).with("CONDA_PREFIX="+prefix, "LD_LIBRARY_PATH="+filepath.Dir(driver))
	return u, []string{prefix + "/bin/python", testenv.Root() + "/test/clients/testdata/with_cupy.py"}
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestCuPyAndCUDACoreCompileOnceForAJobWhoseNodesShareNothing(t *testing.T) {
	u, script := withCuPy(t)
	kernelcd := build(t, "kernelcd", func(path string) error {
		return command("go", "build", "-C", testenv.Root(), "-buildvcs=false", "-o", path, "./cmd/kernelcd")
	})
	const ranks, nodes, cache = 4, 2, "/cache-of-this-node"
	// Under Open MPI the pretend nodes have a network of their own, so the server may take every address.
	job := mpitest.Job{Ranks: ranks, Nodes: nodes, Around: []string{kernelcd, "--job", "--"}}
	argv := slices.Concat([]string{"env"}, u.env, []string{"KERNELC_CACHE_DIR=/tmp" + cache, u.kernelc, "run"}, script)
	result := mpitest.Named(t, "openmpi5").Run(t, job, argv...)
	require.Zero(t, result.ExitCode, result.String())
	assert.Empty(t, result.Stderr)
	assert.Equal(t, sortedLines(strings.Repeat(u.plain(script...), ranks)), sortedLines(result.Stdout))

	var compiled int64
	for node := range nodes {
		stats := u.with("KERNELC_CACHE_DIR=" + mpitest.NodeTemp(t, node) + cache).stats()
		assert.Empty(t, stats.PassedOn)
		compiled += stats.Compiled
	}
	assert.EqualValues(t, cupyCompiles, compiled)
}

func TestCuPysRecordingIsWarmedAndServesFromABundle(t *testing.T) {
	u, script := withCuPy(t)
	want := u.with("KERNELC_RECORD=seen.yaml").run(script...)

	login := u.with("KERNELC_CACHE_DIR=" + t.TempDir())
	stdout, _ := login.exec(u.kernelc, "warm", "seen.yaml")
	assert.Equal(t, fmt.Sprintf("%d kernels: %[1]d compiled, 0 cached, 0 failed\n", cupyCompiles), stdout)
	login.exec(u.kernelc, "cache", "export", "seen.bundle", "seen.yaml")

	node := u.with("KERNELC_CACHE_DIR="+t.TempDir(), "KERNELC_CACHE_ONLY=1")
	node.exec(u.kernelc, "cache", "import", "seen.bundle")
	assert.Equal(t, want, node.run(script...))
	assert.Equal(t, fmt.Sprint("compiled 0, hits ", cupyCompiles), node.counts())
}

func TestRunMayStandAroundTheLauncher(t *testing.T) {
	t.Parallel()
	mpitest.EachFamily(t, func(t *testing.T, l mpitest.Launcher) {
		u := newUser(t, kernelc(t))
		argv := calls(t, "source", simple, arch, "compile")
		job := mpitest.Job{Ranks: 3, Env: u.env, Around: []string{u.kernelc, "run"}}
		result := l.Run(t, job, argv...)
		require.Zero(t, result.ExitCode, result.String())
		assert.Equal(t, 3, strings.Count(result.Stdout, "compile: 0\n"))
		assert.Equal(t, "compiled 1, hits 2", u.counts())
	})
}

// withCtypes calls NVRTC as PyFR does.
const withCtypes = `
import ctypes, hashlib, os, sys
nvrtc = ctypes.CDLL(os.environ["PYFR_NVRTC_LIBRARY_PATH"])
program, size, options = ctypes.c_void_p(), ctypes.c_size_t(), [b"--gpu-architecture=sm_90", b"--ftz=true", b"--fmad=true"]
assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.argv[1].encode(), b"kernel.cu", 0, None, None) == 0
assert nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) == 0
nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
cubin = ctypes.create_string_buffer(size.value)
assert nvrtc.nvrtcGetCUBIN(program, cubin) == 0
print(hashlib.sha256(cubin.raw).hexdigest())
`

// Each line has the shape of the client's own call, and reaches the library as the client does.
func TestEachClientsCallOfNVRTCCompilesOnce(t *testing.T) {
	t.Parallel()
	library := testenv.NVRTC(t)
	bySoname := []string{client(t, "by-runpath", "-Wl,--disable-new-dtags,-rpath,"+filepath.Dir(library)), "open", filepath.Base(library)}
	linked := []string{client(t, "linked", "-DLINKED", library, "-Wl,-rpath,"+filepath.Dir(library))}
	for name, argv := range map[string][]string{
		"jiterator": slices.Concat(bySoname, []string{"source", simple, "--std=c++17", "--gpu-architecture=sm_90", "-default-device", "-DNDEBUG", "compile"}),
		"PyFR":      {testenv.Prefix(t, "cupy") + "/bin/python", "-c", withCtypes, simple},
		"libCEED":   slices.Concat(linked, []string{"source", usesV, "-default-device", "-arch=sm_90", "-Dint32_t=int", "-Ijit-source", "-DV=1", "compile"}),
		"OpenMM":    slices.Concat(linked, []string{"source", simple, "--gpu-architecture=compute_90", "--use_fast_math", "compile"}),
		"Jitify2": slices.Concat(bySoname, []string{"source", "#include <t.h>", "name", "program", "header", "t.h", template, "expression", "k<float>",
			"-std=c++17", "-default-device", "--no-source-include", "-arch=sm_90", "compile"}),
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, kernelc(t)).with("PYFR_NVRTC_LIBRARY_PATH=" + library)
			assert.Equal(t, u.same(argv...), u.run(argv...))
			assert.Equal(t, "compiled 1, hits 1", u.counts())
		})
	}
}

// withPyCUDA fails on any warning of PyCUDA's, such as that the compiler has said something.
const withPyCUDA = `
import hashlib, tempfile, warnings
import pycuda.compiler
warnings.simplefilter("error", UserWarning)
source = """#include <pycuda-complex.hpp>
extern "C" __global__ void square(pycuda::complex<float> *z) { *z *= *z; }
"""
print(hashlib.sha256(pycuda.compiler.compile(source, arch="sm_90", no_extern_c=True, cache_dir=tempfile.mkdtemp())).hexdigest())
`

func TestPyCUDAsRecordingIsWarmedAndServesItsNextRun(t *testing.T) {
	u := withToolkit(t)
	// Importing PyCUDA needs a driver's library, but compiling calls none of it.
	require.NoError(t, os.Symlink(testenv.Prefix(t, "cuda12")+"/lib/stubs/libcuda.so", u.dir+"/libcuda.so.1"))
	u = u.with("LD_LIBRARY_PATH=" + u.dir)
	script := []string{testenv.Prefix(t, "pycuda") + "/bin/python", "-c", withPyCUDA}
	want := u.with("KERNELC_RECORD=seen.yaml").same(script...)
	assert.Equal(t, "compiled 2, hits 0", u.counts(), "it preprocesses first")

	node := u.with("KERNELC_CACHE_DIR=" + t.TempDir())
	stdout, _ := node.exec(u.kernelc, "warm", "seen.yaml")
	assert.Contains(t, stdout, "1 compiled, 0 cached, 0 failed")
	assert.Equal(t, want, node.with("KERNELC_CACHE_ONLY=1").run(script...))
	assert.Equal(t, "compiled 1, hits 1, usage 1", node.counts())
}
