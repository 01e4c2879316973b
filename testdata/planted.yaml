kernels:
  - file: planted.cu
    defines: {MODE: [wrong, idle, faulting, trapping, endless, uncompilable, too_wide, right]}
    tune:
      kernel: add
      problems: [{N: 100000}]
      grid: cdiv(N, 256)
      block: 'MODE == "too_wide" ? 2048 : 256'
      arguments:
        - {name: x, type: float, size: N}
        - {name: y, type: float, size: N}
        - {name: n, type: int, value: N}
      check: y
      reference: {defines: {MODE: right}}
      timeout: 1s
