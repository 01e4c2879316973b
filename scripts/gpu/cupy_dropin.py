"""Check CuPy's nvcc back end through kernelc on a real GPU.

    python scripts/gpu/cupy_dropin.py PATH/TO/kernelc [--nvcc PATH] [--ranks 4]

Each rank is a process with an empty CuPy cache, which runs two kernels and
checks their numbers. The script checks that the ranks together run nvcc as often
as one rank does without kernelc, and that a second job runs it not at all.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAXPY = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""

# libcu++ and the unnamed namespace put the source's directory in symbols.
SQUARE = """
#include <cuda_fp16.h>
#include <cuda/std/utility>
namespace { __device__ float offset = 1; }
extern "C" __global__ void square(const __half *x, float *y) {
    float v = __half2float(x[threadIdx.x]) + offset, w = v * v;
    cuda::std::swap(y[threadIdx.x], w);
}
"""


def rank() -> None:
    """Be an unchanged user of CuPy."""
    import cupy
    import numpy

    n = 256
    host = numpy.arange(n, dtype=numpy.float32)
    y = cupy.asarray(host)
    saxpy = cupy.RawKernel(SAXPY, "saxpy", backend="nvcc")
    saxpy((1,), (n,), (numpy.float32(3), cupy.asarray(host), y, numpy.int32(n)))
    numpy.testing.assert_array_equal(y.get(), 4 * host)

    module = cupy.RawModule(code=SQUARE, backend="nvcc", options=("--std=c++17",))
    module.get_function("square")((1,), (n,), (cupy.asarray(host.astype(numpy.float16)), y))
    numpy.testing.assert_array_equal(y.get(), (host + 1) ** 2)


def job(label: str, ranks: int, work: Path, env: dict[str, str]) -> int:
    """Run ranks at once, and return how many compiles reached the real nvcc."""
    log = work / "calls"
    log.write_text("")
    start = time.perf_counter()
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, "--rank"],
            env={**os.environ, **env, "CUPY_CACHE_DIR": tempfile.mkdtemp(dir=work)},
        )
        for _ in range(ranks)
    ]
    statuses = [process.wait() for process in processes]
    calls = [line for line in log.read_text().splitlines() if {"-cubin", "--cubin", "-ptx", "--ptx"} & set(line.split())]
    print(f"{label}: {ranks} ranks, {len(calls)} compiles, {time.perf_counter() - start:.1f} s", flush=True)
    for call in calls:
        print(f"    nvcc {call}", flush=True)
    if any(statuses):
        sys.exit(f"FAIL: the ranks exited with {statuses}")
    return len(calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernelc", type=Path)
    parser.add_argument("--nvcc", default=shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")
    parser.add_argument("--ranks", type=int, default=4)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        counter = work / "nvcc"
        real = shlex.quote(str(Path(args.nvcc).resolve(strict=True)))
        counter.write_text(f'#!/bin/sh\necho "$*" >>{shlex.quote(str(work / "calls"))}\nexec {real} "$@"\n')
        counter.chmod(0o755)
        through = {
            "NVCC": f"{args.kernelc.resolve(strict=True)} nvcc",
            "KERNELC_NVCC": str(counter),
            "KERNELC_CACHE_DIR": str(work / "cache"),
        }
        alone = job("plain nvcc", 1, work, {"NVCC": str(counter)})
        cold = job("kernelc, cold", args.ranks, work, through)
        warm = job("kernelc, warm", args.ranks, work, through)
    if not (2 <= cold <= alone and warm == 0):
        sys.exit(f"FAIL: one rank alone compiles {alone} times, but the jobs compiled {cold} and {warm} times")
    print("PASS: right numbers on every rank, and each kernel compiled once")


if __name__ == "__main__":
    if sys.argv[1:] == ["--rank"]:
        rank()
    else:
        main()
