// y += x, for tests of tuning. The stand-in driver runs one host build for all variants,
// so what a variant does and how long it takes come as arguments.
enum { right, wrong, idle, trapping, endless, crashing };

#ifdef __CUDACC__
#include "tunable.h"
static_assert(SCALE == 1 && V != 13, "unlucky");
__device__ int observe(int mode, int ns) { return ns; }
#else
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// observe lets a test watch and disturb the launches, through the environment.
static int observe(int mode, int ns) {
  if (FILE* log = getenv("TUNABLE_LOG") ? fopen(getenv("TUNABLE_LOG"), "a") : NULL) {
    fprintf(log, "%s %d %d\n", getenv("CUDA_VISIBLE_DEVICES"), getppid(), ns);
    fclose(log);
  }
  if (getenv("TUNABLE_INTERRUPT") && ns == atoi(getenv("TUNABLE_INTERRUPT"))) kill(getppid(), SIGTERM), mode = endless;
  while (mode == endless) pause();
  if (mode == crashing) abort();
  return getenv("TUNABLE_REVERSE") ? 100000 - ns : ns;
}
#endif

extern "C" __global__ void add(float* x, float* y, int mode, int ns) {
  int i = threadIdx.x;
  if (i == 0) __nanosleep(observe(mode, ns));
  if (mode == trapping) __trap();
  if (mode == idle) return;
  y[i] += x[i] + (mode == wrong && i == 5);
  x[i] = 7; // so that a variant is wrong unless its input has been restored
}
