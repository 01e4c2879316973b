package compiler_test

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// bothBackends gives each back end a Compiler, and a way to ask a new one on the
// same cache for what the first has compiled.
func bothBackends(t *testing.T, test func(*testing.T, *kernelBench)) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg := newConfig(t)
		test(t, &kernelBench{t, cfg, open(t, cfg), backend})
	})
}

type kernelBench struct {
	t       *testing.T
	cfg     compiler.Config
	c       *compiler.Compiler
	backend compiler.Backend
}

func (b *kernelBench) request(source string, options ...string) compiler.Request {
	return compiler.Request{Source: source, Arch: arch, Backend: b.backend, Options: options}
}

// build compiles req and checks that a new Compiler gets the same from the cache.
func (b *kernelBench) build(req compiler.Request) *compiler.Artifact {
	b.t.Helper()
	cold, warm := compile(b.t, b.c, req), *compile(b.t, open(b.t, b.cfg), req)
	require.Equal(b.t, compiler.Compiled, cold.Origin)
	require.Equal(b.t, compiler.Local, warm.Origin)
	warm.Origin = cold.Origin
	require.Equal(b.t, *cold, warm)
	return cold
}

func (b *kernelBench) refuse(req compiler.Request) *compiler.CompileError {
	b.t.Helper()
	_, err := b.c.Compile(b.t.Context(), req)
	var failure *compiler.CompileError
	require.ErrorAs(b.t, err, &failure)
	return failure
}

func cuobjdump(t *testing.T, option string, image []byte) string {
	t.Helper()
	file := testenv.WriteFile(t, filepath.Join(t.TempDir(), "image"), string(image))
	output, err := exec.Command(filepath.Join(testenv.Toolkit(t), "bin", "cuobjdump"), option, file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTemplatesAreFoundByName(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		req := b.request(`#include <cuda_fp16.h>
namespace ns {
template <class T, int N> __global__ void k(T* p, char c, double d) {
  __shared__ T tile[N];
  tile[threadIdx.x] = p[c];
  __syncthreads();
  *p = tile[int(d)];
}
}`)
		req.Names = []string{"ns::k<float,4>", "ns::k<__half, 128>"}
		a := b.build(req)
		assert.Equal(t, map[string]string{"ns::k<float,4>": "_ZN2ns1kIfLi4EEEvPT_cd", "ns::k<__half, 128>": "_ZN2ns1kI6__halfLi128EEEvPT_cd"}, a.Symbols)
		require.Len(t, a.Kernels, 2)
		shared := map[string]int{}
		for _, k := range a.Kernels {
			assert.Equal(t, []int{8, 1, 8}, k.ParamSizes)
			assert.Positive(t, k.Registers)
			shared[k.Symbol] = k.SharedBytes
		}
		assert.Equal(t, 2*128-4*4, shared[a.Symbols[req.Names[1]]]-shared[a.Symbols[req.Names[0]]])

		req.Names = []string{"ns::missing<int>"}
		assert.Contains(t, b.refuse(req).Log, "missing")
	})
}

func TestABatchPrecompilesForItsSecondVariantAndALoneCallAtOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "cute", "heavy.h"), strings.Repeat("// padding\n", 100_000))
	variant := func(value string) compiler.Request {
		source := "#include <cute/heavy.h>\n#define V " + value + "\n" + storeKernel
		return compiler.Request{Source: source, Arch: arch, Backend: compiler.NVRTC, Include: []string{dir}}
	}
	uses := func(ask func(*compiler.Compiler)) int {
		var log strings.Builder
		cfg := newConfig(t)
		cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		ask(open(t, cfg))
		return strings.Count(log.String(), "used a precompiled header")
	}
	batch := func(requests ...compiler.Request) func(*compiler.Compiler) {
		return func(c *compiler.Compiler) {
			for _, result := range c.CompileAll(t.Context(), compiler.Batch{Requests: requests}) {
				require.NoError(t, result.Err)
			}
		}
	}
	assert.Equal(t, 0, uses(batch(variant("1"))))
	assert.Equal(t, 2, uses(batch(variant("1"), variant("2"), variant("3"))))
	assert.Equal(t, 2, uses(func(c *compiler.Compiler) {
		compile(t, c, variant("1"))
		compile(t, c, variant("2"))
	}))
}

func TestArtifactsListSpills(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		a := b.build(b.request(`__global__ void heavy(volatile float* p) {
  float a[48];
  _Pragma("unroll") for (int i = 0; i < 48; i++) a[i] = p[i];
  _Pragma("unroll") for (int i = 0; i < 48; i++) p[i] = a[47 - i];
}`, "--maxrregcount", "24"))
		require.Len(t, a.Kernels, 1)
		assert.LessOrEqual(t, a.Kernels[0].Registers, 24)
		assert.Positive(t, a.Kernels[0].SpillStores)
		assert.Positive(t, a.Kernels[0].SpillLoads)
		assert.NotContains(t, a.Log, "spill")
	})
}

func TestEmbeddedKernelsIncludeOneAnother(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		files := fstest.MapFS{
			"kernels/store.cu":   {Data: []byte("#include \"detail/v.h\"\n" + storeKernel)},
			"kernels/detail/v.h": {Data: []byte("#include \"../../base.h\"\n#include <extra.h>\n#define V (BASE + EXTRA)")},
			"base.h":             {Data: []byte("#define BASE 7000")},
		}
		req := b.request("")
		req.File, req.FS, req.Headers, req.Emit = "kernels/store.cu", files, map[string]string{"extra.h": "#define EXTRA 1"}, compiler.PTX
		req.Defines = lean()
		assert.Contains(t, string(b.build(req).Image), "7001;")

		files["base.h"] = &fstest.MapFile{Data: []byte("#define BASE 8000")}
		assert.Contains(t, string(b.build(req).Image), "8001;")
	})
}

func TestHeadersAndOptionsReachIntoAnEmbeddedTree(t *testing.T) {
	t.Parallel()
	c := open(t, newConfig(t))
	files := fstest.MapFS{
		"kernels/plain.cu": {Data: []byte("#include \"v.h\"\n" + storeKernel)},
		"kernels/named.cu": {Data: []byte("#include WHICH\n" + storeKernel)},
		"kernels/bare.cu":  {Data: []byte(storeKernel)},
		"kernels/v.h":      {Data: []byte("#define V 1")},
	}
	for name, test := range map[string]struct {
		req  compiler.Request
		want int
	}{
		"a header that replaces a file": {compiler.Request{File: "kernels/plain.cu", Headers: map[string]string{"kernels/v.h": "#define V 2"}}, 2},
		"a namesake at the root":        {compiler.Request{File: "kernels/plain.cu", Headers: map[string]string{"v.h": "#define V 2"}}, 1},
		"a define among the options":    {compiler.Request{File: "kernels/named.cu", Options: []string{`-DWHICH="v.h"`}}, 1},
		"a forced header":               {compiler.Request{File: "kernels/bare.cu", Options: []string{"-include", "kernels/v.h"}}, 1},
	} {
		req := test.req
		req.FS, req.Arch, req.Backend, req.Emit = files, arch, compiler.NVRTC, compiler.PTX
		assert.Equal(t, test.want, storedValue(t, compile(t, c, req)), name)
	}
}

func TestKernelsOnCUBAndStandardHeadersNeedNoIncludePathAndHit(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		req := b.request("")
		req.File = testenv.WriteFile(t, filepath.Join(t.TempDir(), "k.cu"), `#include <stdint.h>
#include <cfloat>
#include <cmath>
#include <limits>
#include <type_traits>
#include <cooperative_groups.h>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/std/cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
static_assert(std::is_unsigned<uint32_t>::value && std::numeric_limits<int16_t>::max() == INT16_MAX);
extern "C" __global__ void k(__half* h, __nv_bfloat16* b, cuda::std::uint16_t n) {
  __shared__ cub::WarpReduce<float>::TempStorage storage;
  cooperative_groups::this_thread_block().sync();
  *h = cub::WarpReduce<float>(storage).Sum(std::sqrt(float(b[n]) + FLT_EPSILON));
}`)
		a := b.build(req)
		assert.False(t, a.HoldsPaths)
		assert.Contains(t, string(a.Image), ".text.k")
		assert.Empty(t, a.Log)
	})
}

func TestKernelsOnCUTLASSHit(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		if b.backend == compiler.NVCC && !testenv.Long() {
			t.Skip("nvcc lists what it read; set KERNELC_TEST_LONG=1")
		}
		req := b.request(`#include <cute/tensor.hpp>
__global__ void k(float* p) { cute::make_tensor(cute::make_gmem_ptr(p), cute::Int<8>{})(threadIdx.x) = 1; }`)
		req.Include = []string{filepath.Join(testenv.Prefix(t, "cutlass"), "include")}
		b.build(req)
	})
}

func TestCommonOptionsMeanTheSameToBothBackends(t *testing.T) {
	t.Parallel()
	c := open(t, newConfig(t))
	instructions := func(backend compiler.Backend, options string) string {
		a := compile(t, c, compiler.Request{
			Source: `__attribute__((global)) void k(float* p) { *p = p[1] / p[2] + __cplusplus; }`,
			Arch:   arch, Defines: lean(), Backend: backend, Options: strings.Fields(options), Emit: compiler.PTX,
		})
		return strings.Join(regexp.MustCompile(`(?m)^\t[a-z].*;$`).FindAllString(string(a.Image), -1), "\n")
	}
	const options = "-O3 --use_fast_math -std c++20 --expt-relaxed-constexpr -w"
	assert.Equal(t, instructions(compiler.NVCC, ""), instructions(compiler.NVRTC, ""))
	assert.Equal(t, instructions(compiler.NVCC, options), instructions(compiler.NVRTC, options))
	assert.Contains(t, instructions(compiler.NVRTC, options), "div.approx")
}

func TestAnOptionThatABackendLacksIsNamed(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		option := map[compiler.Backend]string{compiler.NVCC: "--minimal", compiler.NVRTC: "--keep-device-functions"}[b.backend]
		assert.Contains(t, b.refuse(b.request("__global__ void k() {}", option)).Log, option)
	})
}

func TestAFatbinHoldsEachArchitecture(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		req := storeRequest(b.backend, 1)
		req.Arch, req.Emit = "8.0,sm_90a", compiler.Fatbin
		listing := cuobjdump(t, "-lelf", b.build(req).Image)
		assert.Contains(t, listing, "sm_80.cubin")
		assert.Contains(t, listing, "sm_90a.cubin")
	})
}

func TestArchitecturesAreTakenAsPeopleWriteThem(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		req := storeRequest(b.backend, 1)
		req.Emit = compiler.PTX
		for spelling, want := range map[string]string{
			"sm_90": "sm_90", "90": "sm_90", "9.0": "sm_90", "compute_90": "sm_90", "sm_90a": "sm_90a", "sm_100a": "sm_100a", "sm_100f": "sm_100f",
		} {
			req.Arch = spelling
			a := compile(t, b.c, req)
			assert.Equal(t, want, a.Arch)
			assert.Contains(t, string(a.Image), ".target "+want+"\n")
		}
		assert.EqualValues(t, 4, b.c.Stats().Compiled)

		req.Arch = "sm_35"
		assert.Contains(t, b.refuse(req).Log, "sm_80, sm_86")
	})
}

func TestAUsersFunctionLinksIntoALibrarysKernel(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		unit := func(source string, names ...string) *compiler.Artifact {
			req := b.request(source)
			req.Emit, req.Names = compiler.LTOIR, names
			return b.build(req)
		}
		library := unit("__device__ int op(int);\ntemplate <class T> __global__ void apply(T* p) { *p = op(*p); }", "apply<int>")
		link := compiler.LinkRequest{Arch: arch, Units: []*compiler.Artifact{library, unit("__device__ int op(int x) { return x + 7001; }")}}
		link.Options = []string{"-Xptxas", "-O2"}
		linked, err := b.c.Link(t.Context(), link)
		require.NoError(t, err)
		assert.Equal(t, compiler.Compiled, linked.Origin)
		require.Len(t, linked.Kernels, 1)
		assert.Equal(t, linked.Kernels[0].Symbol, linked.Symbols["apply<int>"])

		cached, err := open(t, b.cfg).Link(t.Context(), link)
		require.NoError(t, err)
		assert.Equal(t, compiler.Local, cached.Origin)
		assert.Equal(t, linked.Image, cached.Image)

		link.Units[1], link.Emit, link.Options = unit("__device__ int op(int x) { return x + 7002; }"), compiler.PTX, nil
		other, err := b.c.Link(t.Context(), link)
		require.NoError(t, err)
		assert.Contains(t, string(other.Image), "7002;")

		link.Units, link.Emit = link.Units[:1], compiler.Cubin
		_, err = b.c.Link(t.Context(), link)
		var failure *compiler.CompileError
		require.ErrorAs(t, err, &failure)
		assert.Contains(t, failure.Log, "_Z2opi")
	})
}

func TestLineInformationLeadsToTheSource(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		req := storeRequest(b.backend, 1)
		req.Emit, req.Options = compiler.PTX, []string{"-lineinfo"}
		file := regexp.MustCompile(`\.file\s+1 "([^"]+)"`).FindSubmatch(b.build(req).Image)
		require.NotNil(t, file)
		kept, err := os.ReadFile(string(file[1]))
		require.NoError(t, err)
		assert.Equal(t, storeKernel, string(kept))
	})
}

func TestAMissingHeaderIsReportedWithItsPlaceAndANextStep(t *testing.T) {
	bothBackends(t, func(t *testing.T, b *kernelBench) {
		failure := b.refuse(b.request("\n#include \"absent.h\""))
		require.NotEmpty(t, failure.Diagnostics)
		assert.Equal(t, "kernel.cu", failure.Diagnostics[0].File)
		assert.Equal(t, 2, failure.Diagnostics[0].Line)
		assert.Contains(t, failure.Diagnostics[0].Message, "absent.h")
		assert.NotEmpty(t, failure.Command)
		assert.NotEmpty(t, failure.Hint)
	})
}
