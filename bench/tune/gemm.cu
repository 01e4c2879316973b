// C = A * B, for row-major matrices. A block makes BM x BN elements of C, and a thread TM x TN of those.
constexpr int THREADS = BM / TM * (BN / TN), STEPS = UNROLL;

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
  alignas(16) __shared__ float as[BK][BM + PAD], bs[BK][BN];
  const int row0 = blockIdx.y * BM, col0 = blockIdx.x * BN;
  const int row = threadIdx.x / (BN / TN) * TM, col = threadIdx.x % (BN / TN) * TN;
  float sum[TM][TN] = {};
  for (int k0 = 0; k0 < k; k0 += BK) {
    for (int i = threadIdx.x; i < BM * BK; i += THREADS) {
      int y = i / BK, x = i % BK;
      as[x][y] = row0 + y < m && k0 + x < k ? a[(row0 + y) * k + k0 + x] : 0;
    }
    for (int i = threadIdx.x; i < BK * BN; i += THREADS) {
      int y = i / BN, x = i % BN;
      bs[y][x] = k0 + y < k && col0 + x < n ? b[(k0 + y) * n + col0 + x] : 0;
    }
    __syncthreads();
#pragma unroll STEPS
    for (int p = 0; p < BK; p++)
#pragma unroll
      for (int y = 0; y < TM; y++)
#pragma unroll
        for (int x = 0; x < TN; x++) sum[y][x] += as[p][row + y] * bs[p][col + x];
    __syncthreads();
  }
#pragma unroll
  for (int y = 0; y < TM; y++)
#pragma unroll
    for (int x = 0; x < TN; x++)
      if (row0 + row + y < m && col0 + col + x < n) c[(row0 + row + y) * n + col0 + col + x] = sum[y][x];
}

extern "C" __global__ void plain(const float* a, const float* b, float* c, int m, int n, int k) {
  int row = blockIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col >= n) return;
  float sum = 0;
#pragma unroll 1
  for (int p = 0; p < k; p++) sum += a[row * k + p] * b[p * n + col];
  c[row * n + col] = sum;
}
