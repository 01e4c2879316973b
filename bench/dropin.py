"""Time PyCUDA's warm hit on a kernel with includes, with and without kernelc.

    .tools/pycuda/bin/python bench/dropin.py --kernelc bin/kernelc

It needs no GPU. PyCUDA preprocesses the source on every hit to find its cache
key; through kernelc that call is itself a hit. The two sides take turns.
"""

import argparse
import ctypes
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

TARGET = 10
TOOLS = Path(__file__).resolve().parent.parent / ".tools"

KERNELS = {
    "fp16 and bf16": """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
extern "C" __global__ void convert(const __half *x, __nv_bfloat16 *y) {
    y[threadIdx.x] = __float2bfloat16(__half2float(x[threadIdx.x]));
}
""",
    "CUB block reduce": """
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void sum(const float *x, float *total) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    float s = Reduce(storage).Sum(x[threadIdx.x]);
    if (threadIdx.x == 0) *total = s;
}
""",
}


def load_driver(nvcc: Path) -> None:
    """Let PyCUDA be imported where there is no driver. Compiling calls none of it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        stub = next(TOOLS.glob("cuda12/lib/stubs/libcuda.so"), None)
        ctypes.CDLL(str(stub or next(nvcc.parent.parent.glob("lib*/stubs/libcuda.so"))))


def hit(source: str, nvcc: Path, cache: Path) -> float:
    """Return the seconds that one call of pycuda.compiler.compile takes."""
    from pycuda.compiler import compile as compile_kernel

    start = time.perf_counter()
    compile_kernel(source, nvcc=str(nvcc), arch="sm_90", no_extern_c=True, cache_dir=str(cache))
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kernelc", type=Path, default="bin/kernelc")
    parser.add_argument("--nvcc", type=Path, default=shutil.which("nvcc") or str(TOOLS / "cuda13/bin/nvcc"))
    parser.add_argument("--runs", type=int, default=15)
    args = parser.parse_args()
    nvcc = args.nvcc.resolve(strict=True)
    load_driver(nvcc)

    print(f"| PyCUDA's warm hit, median of {args.runs} | Plain nvcc | kernelc | Times as fast (target {TARGET}) |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ.update(KERNELC_NVCC=str(nvcc), KERNELC_CACHE_DIR=str(work / "kernelc"))
        link = work / "nvcc"
        link.symlink_to(args.kernelc.resolve(strict=True))
        for label, source in KERNELS.items():
            times: dict[Path, list[float]] = {nvcc: [], link: []}
            warm_up = 2
            for _ in range(warm_up + args.runs):
                for program, samples in times.items():
                    samples.append(hit(source, program, work))
            plain, cached = (statistics.median(samples[warm_up:]) for samples in times.values())
            print(f"| {label} | {plain * 1e3:.0f} ms | {cached * 1e3:.1f} ms | {plain / cached:.1f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
