// D = A*transpose(B) in one warpgroup instruction, which only sm_90a has.
// A is 64 x 16 and B is 8 x 16, both row-major halves; D is 64 x 8. Launch one block of 128 threads.

// Shared memory holds a matrix as 8 x 8 core matrices of 128 bytes, two side by side.
__device__ int core_layout(int i) {
    const int row = i / 16, col = i % 16;
    return row / 8 * 128 + col / 8 * 64 + row % 8 * 8 + col % 8;
}

// The address, the bytes to the next core matrix along a row, and those to the next one down, in units of 16.
__device__ unsigned long long descriptor(const void* tile) {
    const unsigned long long address = __cvta_generic_to_shared(tile) & 0x3ffff;
    return address >> 4 | (128ull >> 4) << 16 | (256ull >> 4) << 32;
}

extern "C" __global__ void __launch_bounds__(128) wgmma_tile(const unsigned short* a, const unsigned short* b, float* d) {
    __shared__ __align__(128) unsigned short tile_a[64 * 16];
    __shared__ __align__(128) unsigned short tile_b[8 * 16];
    for (int i = threadIdx.x; i < 64 * 16; i += 128) {
        tile_a[core_layout(i)] = a[i];
    }
    tile_b[core_layout(threadIdx.x)] = b[threadIdx.x];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();

    float sum[4] = {};
    asm volatile(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\n"
        "wgmma.wait_group.sync.aligned 0;"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "l"(descriptor(tile_a)), "l"(descriptor(tile_b))
        : "memory");

    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        d[(row + i / 2 * 8) * 8 + col + i % 2] = sum[i];
    }
}
