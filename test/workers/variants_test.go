package workers

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

var (
	seed     = flag.Uint64("variants.seed", 1, "the seed of the random variants")
	variants = flag.Int("variants.count", 125, "how many variants of each library the long test compiles with the usual NVRTC")
)

// Each source uses the defines ELEMENT, WIDTH, ADJUST(x), LABEL, EXTRA and TAIL, and has a template k.
var libraries = map[string]string{
	"CUB": `// WIDTH is the size of a block.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
template <int Items> __global__ void k(ELEMENT* p) {
  using Sort = cub::BlockRadixSort<ELEMENT, WIDTH, Items>;
  using Scan = cub::BlockScan<ELEMENT, WIDTH>;
  __shared__ union { typename Sort::TempStorage sort; typename Scan::TempStorage scan; } storage;
  ELEMENT items[Items];
  for (int i = 0; i < Items; i++) items[i] = ADJUST(p[threadIdx.x * Items + i]);
  if (Items > 2) Sort(storage.sort).Sort(items);
  Scan(storage.scan).InclusiveSum(items, items);
  p[threadIdx.x] = items[0];
`,
	"CuTe": `#include <cute/tensor.hpp>
template <int Items> __global__ void k(ELEMENT* p) {
  using namespace cute;
  __shared__ ELEMENT buffer[WIDTH * Items];
  auto shape = make_shape(Int<WIDTH>{}, Int<Items>{});
  auto global = make_tensor(make_gmem_ptr(p), shape, LayoutRight{});
  auto staged = make_tensor(make_smem_ptr(buffer), shape);
  copy(global(threadIdx.x, _), staged(threadIdx.x, _));
  __syncthreads();
  global(threadIdx.x, 0) = ADJUST(staged(WIDTH - 1 - threadIdx.x, Items - 1));
`,
	"libcu++": `#include <cuda/atomic>
#include <cuda/std/array>
#include <cuda/std/complex>
#include <cuda/std/tuple>
template <cuda::thread_scope Scope, class T> __device__ void named(T) { int unused; }
template <int Items> __global__ void k(ELEMENT* p) {
  cuda::std::array<ELEMENT, Items> items{p[threadIdx.x]};
  named<cuda::thread_scope_device>(cuda::atomic_ref<ELEMENT, cuda::thread_scope_block>(*p));
  auto [first, width] = cuda::std::make_tuple(ADJUST(items[0]), WIDTH);
  cuda::atomic_ref<ELEMENT, cuda::thread_scope_device>(*p).fetch_add(first * abs(cuda::std::complex<float>(width, p[1])));
`,
	"cooperative groups": `#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
template <int Items> __global__ void k(ELEMENT* p) {
  auto tile = cg::tiled_partition<(1 << Items)>(cg::this_thread_block());
  p[tile.thread_rank()] = cg::reduce(tile, ADJUST(p[threadIdx.x % WIDTH]), cg::plus<ELEMENT>());
`,
}

const ending = `  p[1] += __LINE__ + sizeof(LABEL) + LABEL[0];
#ifdef EXTRA
  int unused;
#endif
}
#if TAIL == 1
static __device__ int idle() { return 1; }
#elif TAIL == 2
namespace { __device__ int hidden; }
__global__ void other() { hidden++; }
#endif
`

func randomVariant(random *rand.Rand, source string, serial int) compiler.Request {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	r := kernel(source+ending, "TAIL="+pick("0", "1", "2"),
		"ELEMENT="+pick("int", "float", "unsigned long long", "double"), "WIDTH="+pick("32", "64", "(1<<7)", "256"),
		"ADJUST(x)="+pick("x", "(x) * 3", "(x + x)"), fmt.Sprintf(`LABEL="%s %d"`, pick("a, b", "#", "'"), serial))
	if random.IntN(3) == 0 {
		r.Defines = append(r.Defines, pick("EXTRA", "EXTRA=", "EXTRA=0"))
	}
	random.Shuffle(len(r.Defines), func(i, j int) { r.Defines[i], r.Defines[j] = r.Defines[j], r.Defines[i] })
	r.Names = []string{"k<" + pick("1", "2", "3", "4") + ">"}
	return r
}

// plainly compiles in a worker and a cache of its own, so with no precompiled header.
func plainly(t *testing.T, nvrtc string, r compiler.Request) *compiler.Artifact {
	p := start(t, compiler.Config{NVRTC: nvrtc})
	defer p.Close()
	result := p.CompileAll(t.Context(), compiler.Batch{Requests: []compiler.Request{r}})[0]
	assert.NoError(t, result.Err)
	assert.Zero(t, p.count(used))
	return result.Artifact
}

// compareVariants compiles random variants through a header that another process has made.
func compareVariants(t *testing.T, nvrtc, library string, count int, shape func(*compiler.Request)) {
	random, cache := rand.New(rand.NewPCG(*seed, uint64(len(t.Name())))), t.TempDir()
	file := testenv.WriteFile(t, t.TempDir()+"/k.cu", libraries[library]+ending)
	requests := make([]compiler.Request, count+2)
	for i := range requests {
		requests[i] = randomVariant(random, libraries[library], i)
		if library == "CuTe" {
			requests[i].Include = []string{testenv.Prefix(t, "cutlass") + "/include"}
		}
		shape(&requests[i])
		// Text with debug information begins with #line, after which nothing is precompiled.
		if r := &requests[i]; slices.Contains(r.Options, "-lineinfo") {
			r.File, r.Source, r.Name = file, "", ""
		} else {
			r.Source += strings.Repeat("\n", random.IntN(3)) + fmt.Sprintf("__device__ int line%d = __LINE__;\n", i)
		}
	}
	maker := start(t, compiler.Config{CacheDir: cache, NVRTC: nvrtc, Jobs: 1})
	maker.all(requests[count:]...)
	require.NoError(t, maker.Close())

	user := start(t, compiler.Config{CacheDir: cache, NVRTC: nvrtc})
	through := user.all(requests[:count]...)
	require.NoError(t, user.Close())
	require.Zero(t, user.count(made), user.log)
	require.Equal(t, count, user.count(used), "%s\n%s", maker.log, user.log)
	require.NoError(t, os.RemoveAll(cache))

	var comparing errgroup.Group
	comparing.SetLimit(min(runtime.NumCPU(), 8))
	for i, got := range through {
		comparing.Go(func() error {
			if want := plainly(t, nvrtc, requests[i]); want != nil {
				assert.Equal(t, sha256.Sum256([]byte(stable(want))), sha256.Sum256([]byte(stable(got))), "the images differ for %q", requests[i].Defines)
				assert.Equal(t, want.Log, got.Log)
				assert.Equal(t, want.Symbols, got.Symbols)
				assert.Equal(t, want.Key, got.Key)
			}
			return nil
		})
	}
	require.NoError(t, comparing.Wait())
}

// stable leaves out what differs between any two compiles before 12.9.
func stable(a *compiler.Artifact) string {
	if !strings.HasPrefix(a.Version, "12.8") {
		return string(a.Image)
	}
	return regexp.MustCompile(`\d+_(INTERNAL|GLOBAL__N_)_[0-9a-f]{8}_\d+_k_cu_[0-9a-f]{8}(_\d+)?`).ReplaceAllString(string(a.Image), "")
}

func TestSharedHeadersGiveAPlainCompilesResult(t *testing.T) {
	if !testenv.Long() {
		t.Parallel()
		compareVariants(t, testenv.NVRTC(t), "CUB", 2, func(r *compiler.Request) { r.Options = []string{"-lineinfo"} })
		return
	}
	for library := range libraries {
		for name, way := range map[string]struct {
			percent int
			shape   func(*compiler.Request)
		}{
			"cubin":    {76, func(*compiler.Request) {}},
			"ptx":      {8, func(r *compiler.Request) { r.Emit, r.Arch, r.Options = compiler.PTX, "sm_80", []string{"-std=c++20"} }},
			"lineinfo": {12, func(r *compiler.Request) { r.Options = []string{"-lineinfo", "--use_fast_math"} }},
			"fatbin":   {4, func(r *compiler.Request) { r.Emit, r.Arch = compiler.Fatbin, "sm_90a" }},
		} {
			t.Run(library+"/"+name, func(t *testing.T) {
				t.Parallel()
				compareVariants(t, testenv.NVRTC(t), library, max(1, *variants*way.percent/100), way.shape)
			})
		}
	}
}

func TestEveryReleaseSharesHeaders(t *testing.T) {
	if !testenv.Long() {
		t.Skip("long")
	}
	for _, toolkit := range []string{"cuda12.8", "cuda12", "cuda13.1", "cuda13.2", "nvrtc13.4"} {
		for library := range libraries {
			t.Run(toolkit+"/"+library, func(t *testing.T) {
				compareVariants(t, testenv.Prefix(t, toolkit), library, 3, func(r *compiler.Request) {
					switch headers := testenv.Prefix(t, "cuda13.2") + "/targets/x86_64-linux/include"; toolkit {
					case "cuda12.8": // only in text can its internal names be left out
						r.Emit = compiler.PTX
					case "nvrtc13.4": // it comes without headers
						r.Options = []string{"-isystem", headers, "-isystem", headers + "/cccl"}
					}
				})
			})
		}
	}
}
