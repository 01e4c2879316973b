backend: nvrtc
kernels:
  - file: gemm.cu
    defines:
      BM: [32, 64, 128, 256]
      BN: [32, 64, 128, 256]
      BK: [8, 16, 32]
      TM: [2, 4, 8]
      TN: [2, 4, 8]
      PAD: [0, 4]
      UNROLL: [2, 8]
    where:
      - BM / TM * (BN / TN) >= 64
      - BM / TM * (BN / TN) <= 1024
      - 4 * BK * (BM + PAD + BN) <= 48 * 1024
    tune:
      kernel: gemm
      problems: [{M: 2048, N: 2048, K: 1024}]
      grid: [cdiv(N, BN), cdiv(M, BM)]
      block: BM / TM * (BN / TN)
      arguments:
        - {name: a, type: float, size: M * K}
        - {name: b, type: float, size: K * N}
        - {name: c, type: float, size: M * N}
        - {name: m, type: int, value: M}
        - {name: n, type: int, value: N}
        - {name: k, type: int, value: K}
      check: c
      reference: {kernel: plain, grid: [cdiv(N, 256), M], block: 256}
