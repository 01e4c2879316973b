// The launch loop of measure.go in C, straight on the driver: nvcc launch.cu -lcuda
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>

extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

static void check(int status) {
  if (status) fprintf(stderr, "launch: CUDA error %d\n", status), exit(1);
}

int main() {
  const int repeats = 20000;
  int n = 32;
  float a = 2, *x, *y;
  void* args[] = {&n, &a, &x, &y};
  CUfunction function;
  CUstream stream;
  check(cudaMalloc(&x, 128));
  check(cudaMalloc(&y, 128));
  check(cudaGetFuncBySymbol(&function, (void*)saxpy));
  check(cuStreamCreate(&stream, 0));

  double rounds[1 + 9];
  for (double& round : rounds) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; i++) check(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, args, nullptr));
    check(cuStreamSynchronize(stream));
    round = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / repeats;
  }
  std::sort(rounds + 1, rounds + 10);
  printf("%-28s %8.2f us\n", "C launch", rounds[5]);
}
