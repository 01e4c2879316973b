// Enough of CUDA C++ to build a kernel for the host. Blocks run one after the
// other. The threads of a block are coroutines that switch at barriers.
#include "../driver/kernel.h"
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct dim3 { unsigned x, y, z; };
static dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace fake {

struct Thread { jmp_buf state; bool ended; };

static Thread threads[1024];
alignas(16) static char stacks[1024][64 << 10];
static jmp_buf scheduler, abandon;
static unsigned size, self;
static size_t slept;
static bool switching;
static void (*body)(const fake_kernel *, const char *);
static const fake_kernel *kernel;
static const char *arguments;

static void trap() { _longjmp(abandon, 1); }

// Each round of the scheduler takes every thread to its next barrier or its end.
static void barrier() {
  if (!switching) trap(); // the first thread ended without coming here
  if (!_setjmp(threads[self].state)) _longjmp(scheduler, 1);
}

static void select(unsigned t) {
  self = t;
  threadIdx = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
}

static void thread_main() {
  body(kernel, arguments);
  threads[self].ended = true;
  _longjmp(scheduler, 1);
}

static void start(unsigned t) {
  static ucontext_t context;
  select(t);
  threads[t].ended = false;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks[t], .ss_size = sizeof stacks[t]};
  makecontext(&context, thread_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned t) {
  select(t);
  if (!_setjmp(scheduler)) _longjmp(threads[t].state, 1);
}

static void run_block() {
  switching = true;
  start(0);
  // Only kernels with barriers need a stack for each thread.
  switching = !threads[0].ended;
  for (unsigned t = 1; t < size; t++) switching ? start(t) : (select(t), body(kernel, arguments));
  for (bool running = switching; running;) {
    running = false;
    for (unsigned t = 0; t < size; t++)
      if (!threads[t].ended) resume(t), running = true;
  }
}

static int run(const unsigned *grid, const unsigned *block) {
  gridDim = {grid[0], grid[1], grid[2]};
  blockDim = {block[0], block[1], block[2]};
  size = block[0] * block[1] * block[2];
  slept = 0;
  if (_setjmp(abandon)) return 1;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
  return 0;
}

template <class T> static T read(const char *bytes) {
  T value;
  memcpy((void *)&value, bytes, sizeof value);
  return value;
}

template <class... A> struct Signature {
  template <size_t... I> static int launch(const fake_kernel *k, const unsigned *grid, const unsigned *block, const char *args) {
    kernel = k;
    arguments = args;
    body = [](const fake_kernel *k, const char *args) { ((void (*)(A...))k->function)(read<A>(args + k->offset[I])...); };
    return run(grid, block);
  }
};

template <class... A> static fake_kernel describe(void (*function)(A...)) {
  fake_kernel k = {(void *)function, Signature<A...>::template launch<__integer_pack(sizeof...(A))...>, &slept};
  size_t end = 0;
  ((k.offset[k.count] = (end + alignof(A) - 1) / alignof(A) * alignof(A), k.size[k.count] = sizeof(A),
    end = k.offset[k.count++] + sizeof(A)), ...);
  return k;
}

} // namespace fake

static void __trap() { fake::trap(); }
static void __nanosleep(unsigned ns) { fake::slept += ns; }
static void __syncthreads() { fake::barrier(); }

static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

template <class T> static void __stwb(T *address, T value) { *address = value; }
