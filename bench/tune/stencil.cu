// The 25-point Laplacian of wave solvers, on the inside of a cube of n^3 points. A block of
// BX x BY threads walks through TZ planes. Each thread has TY columns, which it keeps in registers.
constexpr int R = 4, STEPS = UNROLL;

__device__ constexpr float weight(int r) {
  return r == 0 ? -3 * 205.f / 72 : r == 1 ? 8.f / 5 : r == 2 ? -1.f / 5 : r == 3 ? 8.f / 315 : -1.f / 560;
}

extern "C" __global__ void __launch_bounds__(BX * BY) stencil(const float* __restrict__ in, float* __restrict__ out, int n) {
  const int x0 = blockIdx.x * BX, y0 = blockIdx.y * BY * TY, z0 = blockIdx.z * TZ + R;
  const int x = x0 + threadIdx.x + R, y = y0 + threadIdx.y * TY + R;
  auto at = [=](int x, int y, int z) { return in[(min(z, n - 1) * n + min(y, n - 1)) * n + min(x, n - 1)]; };
  float column[TY][2 * R + 1];
#pragma unroll
  for (int j = 0; j < TY; j++)
#pragma unroll
    for (int r = 1; r <= 2 * R; r++) column[j][r] = at(x, y + j, z0 - R + r - 1);

#pragma unroll STEPS
  for (int z = z0; z < z0 + TZ; z++) {
#if SHARED
    __shared__ float tile[BY * TY + 2 * R][BX + 2 * R];
    __syncthreads();
    for (int j = threadIdx.y; j < BY * TY + 2 * R; j += BY)
      for (int i = threadIdx.x; i < BX + 2 * R; i += BX) tile[j][i] = at(x0 + i, y0 + j, z);
    __syncthreads();
    auto near = [&](int x, int y) { return tile[y - y0][x - x0]; };
#else
    auto near = [=](int x, int y) { return in[(z * n + y) * n + x]; };
#endif
#pragma unroll
    for (int j = 0; j < TY; j++) {
#pragma unroll
      for (int r = 0; r < 2 * R; r++) column[j][r] = column[j][r + 1];
      column[j][2 * R] = at(x, y + j, z + R);
      if (x >= n - R || y + j >= n - R || z >= n - R) continue;
      float sum = weight(0) * column[j][R];
#pragma unroll
      for (int r = 1; r <= R; r++)
        sum += weight(r) * (near(x - r, y + j) + near(x + r, y + j) + near(x, y + j - r) + near(x, y + j + r) + column[j][R - r] + column[j][R + r]);
      out[(z * n + y + j) * n + x] = sum;
    }
  }
}

extern "C" __global__ void plain(const float* in, float* out, int n) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x + R, i = ((blockIdx.z + R) * n + blockIdx.y + R) * n + x;
  if (x >= n - R) return;
  float sum = weight(0) * in[i];
  for (int r = 1; r <= R; r++)
    sum += weight(r) * (in[i - r] + in[i + r] + in[i - r * n] + in[i + r * n] + in[i - r * n * n] + in[i + r * n * n]);
  out[i] = sum;
}
