// Adds the sum of x to *total. Launch Block threads a block, on any grid.
#include <cub/block/block_reduce.cuh>

#ifndef BLOCK
#define BLOCK 256
#endif

template <typename T, int Block = BLOCK>
__global__ void __launch_bounds__(Block) reduce_sum(int n, const T* __restrict__ x, T* total) {
    using Reduce = cub::BlockReduce<T, Block>;
    __shared__ typename Reduce::TempStorage storage;

    T sum = 0;
    for (long long i = (long long)blockIdx.x * Block + threadIdx.x; i < n; i += (long long)gridDim.x * Block) {
        sum += x[i];
    }
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) {
        atomicAdd(total, sum);
    }
}

template __global__ void reduce_sum<float>(int, const float*, float*);
