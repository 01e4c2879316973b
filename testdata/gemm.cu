// C = A*B for row-major A (m x k) and B (k x n). Compile with -I include.
// Launch TILE x TILE threads a block, on a grid that covers C.
#include "tile.cuh"

#ifndef TILE
#define TILE 16
#endif
#ifndef REAL
#define REAL float
#endif

template <typename T>
__global__ void __launch_bounds__(TILE * TILE)
    gemm(int m, int n, int k, const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ c) {
    __shared__ Tile<T, TILE> left, right;
    const int row = blockIdx.y * TILE + threadIdx.y;
    const int col = blockIdx.x * TILE + threadIdx.x;

    T sum = 0;
    for (int step = 0; step < k; step += TILE) {
        left.load(a, m, k, row, step + threadIdx.x);
        right.load(b, k, n, step + threadIdx.y, col);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TILE; i++) {
            sum += left.cell[threadIdx.y][i] * right.cell[i][threadIdx.x];
        }
        __syncthreads();
    }
    if (row < m && col < n) {
        c[(long long)row * n + col] = sum;
    }
}

template __global__ void gemm<REAL>(int, int, int, const REAL*, const REAL*, REAL*);
