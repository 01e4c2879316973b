// Transposes a row-major matrix whose sides are multiples of 32. Compile with -I for the headers of
// CUTLASS, which under NVRTC also need -default-device.
// Launch 256 threads a block, on a grid of rows/32 x cols/32.
#include <cute/tensor.hpp>

extern "C" __global__ void __launch_bounds__(256) transpose(int rows, int cols, const float* in, float* out) {
    using namespace cute;
    using Tile = Shape<_32, _32>;
    using Padded = Layout<Tile, Stride<Int<33>, _1>>;  // no bank conflicts in either direction
    using AlongRows = Layout<Shape<_8, _32>, Stride<_32, _1>>;
    using AlongColumns = Layout<Shape<_32, _8>>;
    __shared__ float buffer[cosize_v<Padded>];

    const auto shape = make_shape(rows, cols);
    const auto block = make_coord(blockIdx.x, blockIdx.y);
    auto from = local_tile(make_tensor(make_gmem_ptr(in), shape, make_stride(cols, _1{})), Tile{}, block);
    auto to = local_tile(make_tensor(make_gmem_ptr(out), shape, make_stride(_1{}, rows)), Tile{}, block);
    auto staged = make_tensor(make_smem_ptr(buffer), Padded{});

    copy(local_partition(from, AlongRows{}, threadIdx.x), local_partition(staged, AlongRows{}, threadIdx.x));
    __syncthreads();
    copy(local_partition(staged, AlongColumns{}, threadIdx.x), local_partition(to, AlongColumns{}, threadIdx.x));
}
