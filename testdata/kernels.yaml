# Six variants, each cheap to compile.
arch: [sm_90]
include: [include]
kernels:
  - file: saxpy.cu
  - file: half.cu
  - file: gemm.cu
    defines: {TILE: [16, 32], REAL: float}
    names: ["gemm<float>"]
  - file: gemm.cu
    defines: {TILE: [16, 32], REAL: double}
    names: ["gemm<double>"]
