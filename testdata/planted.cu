// y += x, in one right way and many that tuning must reject. Most of those are faster.
enum { right, wrong, idle, faulting, trapping, endless, uncompilable, too_wide };

static_assert(MODE != uncompilable, "planted");

extern "C" __global__ void add(float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n || MODE == idle) return;
  if (MODE == right) __nanosleep(20000);
  if (MODE == faulting) y -= 1L << 40;
  if (MODE == trapping) __trap();
  while (MODE == endless && *(volatile float*)x >= 0) {}
  y[i] += x[i] + (MODE == wrong && i == n - 1);
  x[i] = 7; // so that a variant is wrong unless its input has been restored
}
