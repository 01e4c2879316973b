package nvrtc_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvrtc"
)

func TestHeadersAreSearchedInTheStatedOrder(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	places := []string{"src", "memory", "a b,$c", "second ", "system"}
	job := text("", "-w")
	job.Dir, job.File = dir, "src/kernel.cu"
	job.Include, job.SystemInclude = places[2:4], places[4:]
	for i, place := range places {
		header := "#define PLACE " + strconv.Itoa(i)
		if place == "memory" {
			job.Headers = map[string][]byte{"math.h": []byte(header)}
		} else {
			testenv.WriteFile(t, filepath.Join(dir, place, "math.h"), header)
		}
	}
	for i, place := range places {
		job.Source = []byte("#include \"math.h\"\nstatic_assert(PLACE == " + strconv.Itoa(i) + ");")
		if output := compile(t, lib, job); place == "memory" {
			assert.Empty(t, output.Read)
			job.Headers = nil
		} else {
			assert.Equal(t, []string{place + "/math.h"}, output.Read)
			require.NoError(t, os.Remove(filepath.Join(dir, place, "math.h")))
		}
	}
	job.Source = []byte("#include \"math.h\"\nstatic_assert(M_PI > 3);")
	compile(t, lib, job)
}

func TestAQuotedIncludeLooksBesideItsOwnFileOnly(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "inc/sub/a.h"), "#include \"limits.h\"\n#if __has_include(\"top.h\") || __has_include(<b.h>)\n#error\n#endif")
	testenv.WriteFile(t, filepath.Join(dir, "inc/sub/limits.h"), "#define MINE 1")
	testenv.WriteFile(t, filepath.Join(dir, "inc/sub/b.h"), "")
	testenv.WriteFile(t, filepath.Join(dir, "top.h"), "")
	job := text("#include <sub/a.h>\n#include \"top.h\"\nstatic_assert(MINE);")
	job.Dir, job.File, job.Include = dir, "kernel.cu", []string{"inc"}
	compile(t, lib, job)
}

func TestATextSourceSeesItsHeadersAsADirectory(t *testing.T) {
	job := text(`#include "lib/a.h"
#include <lib/a.h>
#include "./lib/../empty.h"
static_assert(inner == 1 && outer == 2);
__global__ void k() { int unused; warn(); }`)
	job.Headers = map[string][]byte{
		"lib/a.h": []byte("#pragma once\n#define B \"b.h\"\n#include B\n#include \"../b.h\"\n__device__ void warn() { int idle; }"),
		"lib/b.h": []byte("\ufeffconstexpr int inner = 1;"),
		"b.h":     []byte("constexpr int outer = 2;"),
		"empty.h": {},
	}
	log := compile(t, open(t), job).Log
	assert.Regexp(t, `(?m)^lib/a.h\(5\): warning`, log)
	assert.Regexp(t, `(?m)^kernel.cu\(5\): warning`, log)
}

func TestATextSourceNeverSeesTheWorkingDirectory(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "here.h"), "")
	t.Chdir(dir)
	job := text(`#include "here.h"`)
	job.Dir, job.Name = dir, filepath.Join(dir, "kernel.cu")
	failure := compileError(t, lib, job)
	assert.Contains(t, failure.Log, job.Name+`(1): catastrophic error: cannot open source file "here.h"`)
	assert.Contains(t, failure.Hint, "-I")
}

func TestRelativePathsMeanTheJobsDirectory(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "inc/a.h"), "#define A 1")
	testenv.WriteFile(t, filepath.Join(dir, "inc/late.h"), "#define LATE EARLY")
	testenv.WriteFile(t, filepath.Join(dir, "early.h"), "#define EARLY 2")
	for _, file := range []string{"", "src/kernel.cu"} {
		job := text("#include <a.h>\nstatic_assert(A + LATE == 3);")
		job.Dir, job.File, job.Include, job.Forced = dir, file, []string{"inc"}, []string{"early.h", "late.h"}
		assert.Len(t, compile(t, lib, job).Read, 3)
	}
}

func TestToolkitHeadersNeedNoIncludePath(t *testing.T) {
	eachToolkit(t, func(t *testing.T, lib *nvrtc.Library) {
		job := text(`#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda/std/cstdint>
#include <cuda/atomic>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <mma.h>
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuComplex.h>
#include <stdint.h>
` + reduce + `
namespace cg = cooperative_groups;
__global__ void k(__half* h, __nv_bfloat16* b, cuda::std::uint32_t* n) {
  auto tile = cg::tiled_partition<32>(cg::this_thread_block());
  cuda::atomic_ref<uint32_t>(*n) += cg::reduce(tile, n[1], cg::plus<uint32_t>());
  *h = __float2half(__bfloat162float(*b));
}`)
		job.Names = []string{"sum<128>"}
		if before(lib, "12.6") {
			assert.Contains(t, compileError(t, lib, job).Hint, "needs the NVRTC of CUDA 12.6")
			job.Source, job.Names = []byte(strings.Replace(string(job.Source), reduce, "", 1)), nil
		}
		assert.Empty(t, compile(t, lib, job).Log)
	})
}

// usesC holds under nvcc too.
const usesC = `
static_assert(sizeof(int8_t) == 1 && sizeof(std::uint64_t) == 8 && sizeof(uintptr_t) == sizeof(void*));
static_assert(INT32_MAX == INT_MAX && UINT64_MAX == ULLONG_MAX && INT64_MIN < 0 && SIZE_MAX == size_t(-1) && UINT64_C(1) << 40);
static_assert(FLT_EPSILON == 0x1p-23f && FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_TRUE_MIN == 0x1p-149f);
static_assert(DBL_EPSILON == 0x1p-52 && DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022);
static_assert(M_PI == 0x1.921fb54442d18p+1 && INFINITY > FLT_MAX && CHAR_BIT == 8);
struct pair { char c; double d; };
static_assert(offsetof(pair, d) == 8);
__global__ void c(float* p, std::size_t n, int64_t i) {
  assert(n > 0);
  static_assert(sizeof(std::sqrt(*p)) == sizeof(float) && sizeof(std::abs(*p)) == sizeof(float));
  *p = std::isnan(*p) ? NAN : std::sqrt(std::abs(*p)) + std::pow(*p, 2.f) + HUGE_VALF;
  std::memcpy(p + 1, p, n);
  std::printf("%" PRId64 "\n", i);
}
`

func includes(names ...string) (source string) {
	for _, name := range names {
		source += "#include <" + name + ">\n"
	}
	return source
}

func builtinNames() (names []string) {
	for name := range new(nvrtc.Toolchain).Builtins() {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func TestStandardHeadersWork(t *testing.T) {
	const usesCXX = `
static_assert(std::is_same<std::conditional_t<true, int, float>, int32_t>::value && std::numeric_limits<short>::max() == SHRT_MAX);
__global__ void cxx(int* p) {
  std::array<int, 2> a{{1, 2}};
  auto t = std::make_tuple(std::move(a[0]), std::max(*p, 3));
  std::swap(a[0], a[1]);
  *p = std::get<1>(t) + a[0];
}`
	eachToolkit(t, func(t *testing.T, lib *nvrtc.Library) {
		if before(lib, "12.6") {
			t.Skip("this libcu++ lacks some of the headers")
		}
		// libcu++ defines some of the same names, whichever comes first.
		ours, theirs := includes(builtinNames()...), includes("cuda/std/cmath", "cuda/std/cstddef", "cuda/std/cstdint", "cuda/std/cfloat", "cuda/std/cassert", "cuda/std/cstdlib")
		assert.Empty(t, compile(t, lib, as(cuda.PTX, text(includes("math.h", "stddef.h", "float.h", "stdlib.h")+theirs+ours+usesC+usesCXX))).Log)
		if testenv.Long() {
			assert.Empty(t, compile(t, lib, as(cuda.PTX, text(theirs+ours+usesC+usesCXX))).Log)
		}
	})
}

func TestCHeadersWorkWithoutTheToolkitsHeaders(t *testing.T) {
	toolchain, err := nvrtc.Find(testenv.NVRTC(t), nil)
	require.NoError(t, err)
	toolchain.IncludeDirs = nil
	lib, err := toolchain.Open(nil)
	require.NoError(t, err)
	source := includes("cassert", "cfloat", "cinttypes", "climits", "cmath", "cstddef", "cstdio", "cstdlib", "cstring") + usesC
	assert.Empty(t, compile(t, lib, text(source)).Log)
	assert.Contains(t, compileError(t, lib, text(includes("cuda_fp16.h"))).Hint, "CUDA headers were not found")
}

func TestAssertFollowsNDEBUG(t *testing.T) {
	lib := open(t)
	const source = "#include <cassert>\n__global__ void k(int n) { assert(n > 0); }"
	assert.Contains(t, string(compile(t, lib, as(cuda.PTX, text(source))).Image), "__assertfail")
	assert.NotContains(t, string(compile(t, lib, as(cuda.PTX, text("#define NDEBUG\n"+source))).Image), "__assertfail")
}

func TestAHostHeaderFailsWithAHint(t *testing.T) {
	assert.Contains(t, compileError(t, open(t), text(includes("iostream"))).Hint, "nvcc back end")
}

func TestWarningsInSystemDirectoriesAreSilent(t *testing.T) {
	job := text("#include <a.h>")
	job.Dir, job.Include = t.TempDir(), []string{"inc"}
	testenv.WriteFile(t, filepath.Join(job.Dir, "inc/a.h"), "__global__ void k() { int idle; }")
	assert.Contains(t, compile(t, open(t), job).Log, "idle")
	job.SystemInclude = job.Include
	assert.Empty(t, compile(t, open(t), job).Log)
}

func TestASilentWarningTakesNoOtherMessageWithIt(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	testenv.WriteFile(t, dir+"/a.h", "[[deprecated]] int old();\ninline int f() { return old(); }\n")
	for _, option := range []string{"--brief-diagnostics=true", "--brief-diagnostics=false"} {
		job := text("#include <a.h>\n__global__ void k() { int idle; }\n", option)
		job.SystemInclude = []string{dir}
		log := compile(t, lib, job).Log
		assert.Contains(t, log, `"idle" was declared`, option)
		assert.NotContains(t, log, "deprecated", option)
		job.Source = append(job.Source, "int a = missing;"...)
		assert.Contains(t, compileError(t, lib, job).Log, `"missing" is undefined`, option)
	}
}
