// Kernels whose blocks run at the same time, which only a real GPU can do.
#include <cooperative_groups.h>

extern "C" __global__ void rotate(int* scratch, int* y) {
  scratch[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  y[blockIdx.x] = scratch[(blockIdx.x + 1) % gridDim.x];
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void neighbour(int* y) {
  __shared__ int mine;
  auto cluster = cooperative_groups::this_cluster();
  mine = blockIdx.x;
  cluster.sync();
  y[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}
#endif
