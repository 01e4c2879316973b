backend: nvrtc
kernels:
  - file: stencil.cu
    defines:
      BX: [16, 32, 64, 128, 256]
      BY: [1, 2, 4, 8, 16]
      TY: [1, 2, 4]
      TZ: [4, 8, 16, 32, 64]
      UNROLL: [1, 4]
      SHARED: [0, 1]
    where: [BX * BY >= 64, BX * BY <= 1024]
    tune:
      kernel: stencil
      problems: [{N: 256}]
      grid: [cdiv(N - 8, BX), cdiv(N - 8, BY * TY), cdiv(N - 8, TZ)]
      block: [BX, BY]
      arguments:
        - {name: in, type: float, size: N * N * N}
        - {name: out, type: float, size: N * N * N, fill: 0}
        - {name: n, type: int, value: N}
      check: out
      reference: {kernel: plain, grid: [cdiv(N - 8, 128), N - 8, N - 8], block: 128}
