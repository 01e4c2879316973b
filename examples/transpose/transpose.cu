// A block of TILE x ROWS threads moves one tile of an n x n matrix.
extern "C" __global__ void transpose(const float* in, float* out, int n) {
  __shared__ float tile[TILE][TILE + PAD];
  int x = blockIdx.x * TILE, y = blockIdx.y * TILE, i = threadIdx.x;
  for (int j = threadIdx.y; j < TILE; j += ROWS)
    if (x + i < n && y + j < n) tile[j][i] = in[(y + j) * n + x + i];
  __syncthreads();
  for (int j = threadIdx.y; j < TILE; j += ROWS)
    if (y + i < n && x + j < n) out[(x + j) * n + y + i] = tile[i][j];
}
