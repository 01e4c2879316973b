// Kernels on 16-bit floats. Launch one thread for each element or pair.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// y = a*x + y, two halves at a time.
extern "C" __global__ void haxpy(int pairs, float a, const __half2* __restrict__ x, __half2* __restrict__ y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pairs) {
        y[i] = __hfma2(__float2half2_rn(a), x[i], y[i]);
    }
}

extern "C" __global__ void half_to_bf16(int n, const __half* __restrict__ in, __nv_bfloat16* __restrict__ out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        out[i] = __float2bfloat16_rn(__half2float(in[i]));
    }
}
