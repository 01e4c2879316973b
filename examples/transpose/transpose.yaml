kernels:
  - file: transpose.cu
    defines: {TILE: [16, 32, 64], ROWS: [2, 4, 8, 16], PAD: [0, 1]}
    where: [TILE * ROWS >= 64]
    tune:
      kernel: transpose
      problems: [{N: 1024}, {N: 4096}]
      grid: [cdiv(N, TILE), cdiv(N, TILE)]
      block: [TILE, ROWS]
      arguments:
        - {name: in, type: float, size: N * N}
        - {name: out, type: float, size: N * N}
        - {name: n, type: int, value: N}
      check: out
      reference: {defines: {TILE: 1, ROWS: 1}}
