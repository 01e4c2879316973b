// The inclusive prefix sums of each block's part of the input.
// Launch one thread for each element, a multiple of 32 a block.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__device__ int warp_scan(const cg::thread_block_tile<32>& warp, int value) {
    for (unsigned distance = 1; distance < warp.size(); distance *= 2) {
        const int before = warp.shfl_up(value, distance);
        if (warp.thread_rank() >= distance) {
            value += before;
        }
    }
    return value;
}

extern "C" __global__ void block_scan(int n, const int* __restrict__ in, int* __restrict__ out) {
    __shared__ int totals[32];
    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    const unsigned lane = warp.thread_rank(), rank = warp.meta_group_rank();
    const int i = blockIdx.x * blockDim.x + threadIdx.x;

    const int sum = warp_scan(warp, i < n ? in[i] : 0);
    if (lane == warp.size() - 1) {
        totals[rank] = sum;
    }
    block.sync();
    if (rank == 0) {
        totals[lane] = warp_scan(warp, lane < warp.meta_group_size() ? totals[lane] : 0);
    }
    block.sync();
    if (i < n) {
        out[i] = sum + (rank > 0 ? totals[rank - 1] : 0);
    }
}
