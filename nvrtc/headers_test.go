package nvrtc_test

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvrtc"
)

// A headerUse is code that needs a header.
type headerUse struct {
	code     string // statements that may use float* p
	standard int    // the first that has the header
	since    string // the first CUDA under whose NVRTC it works
}

var cHeaderUses = map[string]headerUse{
	"cassert":   {code: "assert(*p > 0);"},
	"cfloat":    {code: `static_assert(FLT_MAX > 3e38 && DBL_EPSILON < FLT_EPSILON, "");`},
	"cinttypes": {code: `printf("%" PRId64, int64_t(*p));`},
	"climits":   {code: `static_assert(INT_MAX == 0x7fffffff && LLONG_MIN < 0, "");`},
	"cmath":     {code: "constexpr float inf = INFINITY; *p = std::pow(*p, 0.5) + std::abs(*p) + std::isnan(*p) + sqrt(*p) + inf + NAN;"},
	"cstdbool":  {code: `static_assert(__bool_true_false_are_defined, "");`},
	"cstddef":   {code: `static_assert(offsetof(float2, y) == std::size_t(4), "");`},
	"cstdint":   {code: `static_assert(UINT64_C(1) << 40 < SIZE_MAX && sizeof(std::uint16_t) == 2 && INT_LEAST8_MAX == 127, "");`},
	"cstdio":    {code: `std::printf("%d", EOF);`},
	"cstdlib":   {code: "std::free(std::malloc(std::abs(EXIT_FAILURE)));"},
	"cstring":   {code: "std::memset(p, 0, 4);"},
	"ctime":     {code: "*p = clock() / CLOCKS_PER_SEC;"},
	"new":       {code: "new (p) float(1);"},
}

var cxxHeaderUses = map[string]headerUse{
	"algorithm":        {code: "*p = std::max(*p, 1.f) + std::min<int>(1, 2);", standard: 14},
	"array":            {code: "std::array<float, 2> a{{1, 2}}; *p = std::get<1>(a);", standard: 14},
	"bit":              {code: "*p = std::rotl(4u, 1);", standard: 20},
	"complex":          {code: "std::complex<float> z(*p, 1); *p = std::abs(z) + std::abs(*p) + std::norm(std::pow(z, 2.f)); using std::exp; *p += exp(z).real();", standard: 14},
	"concepts":         {code: "static_assert(std::integral<int>);", standard: 20, since: "12.2"},
	"functional":       {code: "*p = std::plus<float>()(*p, 1);", standard: 14},
	"initializer_list": {code: "std::initializer_list<int> l{1, 2}; *p = l.size();"},
	"iterator":         {code: "*p = std::distance(p, p + 1);", standard: 17},
	"limits":           {code: "*p = std::numeric_limits<float>::max();"},
	"numeric":          {code: "*p = std::accumulate(p, p + 2, 0.f);", standard: 20, since: "12.6"},
	"optional":         {code: "*p = std::optional<float>(1).value_or(2);", standard: 17, since: "12.2"},
	"ratio":            {code: "*p = std::ratio<2, 4>::den;"},
	"span":             {code: "*p = std::span<float>(p, 2)[1];", standard: 20, since: "12.2"},
	"tuple":            {code: "*p = std::get<1>(std::make_tuple(1, *p));", standard: 14},
	"type_traits":      {code: `static_assert(std::is_same<std::remove_cv<const int>::type, int>::value, "");`},
	"utility":          {code: "*p = std::make_pair(std::move(*p), 1).first;", standard: 14},
	"variant":          {code: "*p = std::variant<int, float>(*p).index();", standard: 17, since: "12.6"},
}

func headerUses() map[string]headerUse {
	all := maps.Clone(cHeaderUses)
	maps.Copy(all, cxxHeaderUses)
	return all
}

// using returns a source that includes headers in order and then uses each.
func using(headers ...string) string {
	source, uses := includes(headers...), headerUses()
	for i, header := range headers {
		source += fmt.Sprintf("__global__ void k%d(float* p) { %s }\n", i, uses[header].code)
	}
	return source
}

// usable returns those of the headers that a standard and an NVRTC both have.
func usable(uses map[string]headerUse, standard int, lib *nvrtc.Library) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(uses)), func(header string) bool {
		return uses[header].standard > standard || before(lib, uses[header].since)
	})
}

func reversed(headers []string) []string {
	headers = slices.Clone(headers)
	slices.Reverse(headers)
	return headers
}

func checkCompiles(t *testing.T, lib *nvrtc.Library, standard int, headers ...string) {
	t.Helper()
	_, err := lib.Compile(t.Context(), as(cuda.PTX, text(using(headers...), fmt.Sprint("-std=c++", standard))), nvrtc.Alone)
	assert.NoError(t, err, "C++%d, %s", standard, headers)
}

func TestEveryStandInHasAUse(t *testing.T) {
	for _, name := range builtinNames() {
		if !strings.HasSuffix(name, ".h") {
			assert.Contains(t, headerUses(), name)
		}
	}
}

// In all of them forwards and backwards, each pair of headers occurs in both orders.
func TestHeadersWorkTogetherInEachStandardAsUnderNVCC(t *testing.T) {
	eachToolkitIfLong(t, func(t *testing.T, toolkit string) {
		lib := openPath(t, toolkit)
		for _, standard := range []int{11, 14, 17, 20} {
			option, headers := fmt.Sprint("-std=c++", standard), usable(headerUses(), standard, lib)
			if testenv.Long() || standard == 20 {
				// Under nvcc, the functions of complex numbers are for the host only.
				forNVCC := slices.DeleteFunc(slices.Clone(headers), func(header string) bool { return header == "complex" })
				nvccPTX(t, toolkit, using(forNVCC...), option, "--expt-relaxed-constexpr")
			}
			if standard < 17 && !before(lib, "13.0") {
				hint := compileError(t, lib, text(using(headers...), option)).Hint
				assert.Regexp(t, `-std=c\+\+17.*nvcc`, hint)
				headers = usable(cHeaderUses, standard, lib)
			}
			checkCompiles(t, lib, standard, headers...)
			if testenv.Long() || standard != 20 {
				checkCompiles(t, lib, standard, reversed(headers)...)
			}
		}
	})
}

func TestEachHeaderWorksAlone(t *testing.T) {
	eachToolkitIfLong(t, func(t *testing.T, toolkit string) {
		lib := openPath(t, toolkit)
		for header, use := range headerUses() {
			_, isC := cHeaderUses[header]
			switch {
			case before(lib, use.since):
				assert.Contains(t, compileError(t, lib, text(using(header), "-std=c++20")).Hint, "CUDA "+use.since)
			case isC:
				checkCompiles(t, lib, 11, header)
			case testenv.Long():
				checkCompiles(t, lib, max(17, use.standard), header)
			}
		}
	})
}

func TestWhatNVRTCCannotCompileSaysToUseNVCC(t *testing.T) {
	eachToolkitIfLong(t, func(t *testing.T, toolkit string) {
		lib := openPath(t, toolkit)
		sources := []string{
			"#include <vector>",
			"#include <cub/cub.cuh>",
			"#include <thrust/sort.h>\n#include <thrust/execution_policy.h>\n__global__ void k(int* p) { thrust::sort(thrust::seq, p, p + 4); }",
			includes("complex", "array") + "using namespace std;\n__global__ void k(float* p) { *p = sqrt(*p); }",
			"static_assert(std::is_same<int, int>::value);",
			"__global__ void k() { cudaGetLastError(); }",
		}
		var include []string
		if testenv.Long() {
			sources, include = append(sources, "#include <Eigen/Core>"), []string{filepath.Join(testenv.Prefix(t, "eigen"), "include/eigen3")}
		}
		for _, source := range sources {
			job := as(cuda.PTX, text(source))
			job.Include = include
			_, err := lib.Compile(t.Context(), job, nvrtc.Alone)
			if failure, ok := errors.AsType[*cuda.CompileError](err); ok {
				assert.Contains(t, failure.Hint, "use the nvcc back end", failure.Log)
			} else {
				require.NoError(t, err) // some releases can
			}
		}
	})
}

// A clash would go unseen, but for the time of a second compile.
func TestTheImplicitNamesDoNotClashWithTheToolkitsHeaders(t *testing.T) {
	eachToolkitIfLong(t, func(t *testing.T, toolkit string) {
		lib, log := openLogging(t, toolkit)
		source := includes("cuda_fp16.h", "cuda_bf16.h", "cuda_runtime.h", "cuComplex.h", "math_constants.h", "mma.h", "cooperative_groups.h",
			"cuda/atomic", "cuda/barrier", "cuda/std/chrono", "cuda/std/complex", "cuda/std/cmath", "cuda/std/cstdint")
		if !before(lib, "12.6") {
			source += includes("cub/block/block_reduce.cuh")
		}
		source += "__global__ void k(float* p) { *p = cuda::std::sqrt(*p) + cuda::std::pow(*p, 2.f) + pow(*p, 0.5) + M_PI + INT_MAX; cudaGridDependencySynchronize(); }"
		var options []string
		if !before(lib, "13.1") {
			options = []string{"--warning-as-error=all-warnings"}
		}
		assert.Empty(t, compile(t, lib, as(cuda.PTX, text(source, options...))).Log)
		assert.Empty(t, log.String())
	})
}

func TestCuTeDoesNotClashWithTheImplicitNames(t *testing.T) {
	t.Parallel()
	lib, log := openLogging(t, testenv.NVRTC(t))
	job := text("#include <cutlass/floating_point_nvrtc.h>\n__global__ void k(int* p) { *p = cutlass::fpclassify(1.f) == FP_NORMAL; }")
	job.Include = []string{testenv.Prefix(t, "cutlass") + "/include"}
	compile(t, lib, job)
	assert.NotContains(t, log.String(), "compiling again")
}
