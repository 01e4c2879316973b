"""Ordinary GPU programs that know nothing of kernelc.

    python programs.py cupy|jiterator|cuda.core|deepgemm

Each prints one line of JSON: a digest of all its numbers, and the seconds from
when its GPU was ready until it had them.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator

import numpy

N = 4096
VALUES = numpy.linspace(0.05, 0.95, N)


def with_cupy() -> Iterator[bytes]:
    import cupy

    inputs = [cupy.asarray(VALUES.astype(kind)) for kind in (numpy.float32, numpy.float64)]
    yield b""
    for x in inputs:
        square = x.reshape(64, 64)
        for result in (
            x * 2 + 1,
            cupy.sin(x) - cupy.exp(x) / cupy.sqrt(x),
            cupy.log1p(x) ** 2,
            cupy.where(x > 0.5, x, -x),
            cupy.clip(x, 0.2, 0.8),
            cupy.abs(x + 1j * x),
            square.sum(axis=0),
            square.mean(axis=1),
            square.std(axis=0),
            square.max(axis=0),
            square.argmin(axis=1),
            cupy.cumsum(square, axis=0),
            x[cupy.arange(0, N, 3)],
            x[x < 0.3],
            cupy.concatenate([square, square.T]),
            cupy.round(x * 100).astype(numpy.int32) % 7,
        ):
            yield result.get().tobytes()


def with_jiterator() -> Iterator[bytes]:
    import torch
    import torch.cuda.jiterator

    special = torch.special
    functions = [special.entr, special.erfinv, special.i1e, special.bessel_j1]
    for n in range(26):
        text = f"template <typename T> T wave{n}(T x) {{ return ::exp(-x * T({n})) + ::sqrt(x); }}"
        functions.append(torch.cuda.jiterator._create_jit_fn(text))
    inputs = [torch.from_numpy(VALUES.astype(kind)).cuda() for kind in (numpy.float32, numpy.float64)]
    yield b""
    for x in inputs:
        for function in functions:
            yield function(x).cpu().numpy().tobytes()


POLYNOMIAL = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
template <class T, int Degree> __global__ void polynomial(double* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T sum = 1;
    for (int k = 0; k < Degree; k++) sum = sum * T(x[i]) + T(1.0 / (k + 1));
    x[i] = fabs(sin(double(float(sum)))) * 0.9;
}
"""


def with_cuda_core() -> Iterator[bytes]:
    import cupy  # only for its memory
    from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

    device = Device()
    device.set_current()
    stream, x = device.create_stream(), cupy.asarray(VALUES)
    cupy.cuda.Device().synchronize()
    include = os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/include"
    options = ProgramOptions(arch=f"sm_{device.arch}", std="c++17", include_path=include)
    yield b""
    for kind in ("__half", "__nv_bfloat16", "float", "double"):
        for degree in range(1, 16):
            name = f"polynomial<{kind}, {degree}>"
            code = Program(POLYNOMIAL, "c++", options).compile("cubin", name_expressions=(name,))
            launch(stream, LaunchConfig(grid=N // 256, block=256), code.get_kernel(name), x.data.ptr)
            stream.sync()
            yield x.get().tobytes()


def with_deepgemm() -> Iterator[bytes]:
    import deep_gemm
    import torch

    torch.manual_seed(0)
    a, b = (torch.randn(rows, 1024, dtype=torch.bfloat16, device="cuda") for rows in (512, 2048))
    right = a.float() @ b.float().T
    torch.cuda.synchronize()
    yield b""
    for n in (256, 512, 1024, 2048):  # each has a kernel of its own
        product = torch.empty(len(a), n, dtype=torch.bfloat16, device="cuda")
        deep_gemm.bf16_gemm_nt(a, b[:n], product)
        torch.testing.assert_close(product.float(), right[:, :n], rtol=0.02, atol=0.05)
        yield product.float().cpu().numpy().tobytes()


PROGRAMS = {"cupy": with_cupy, "jiterator": with_jiterator, "cuda.core": with_cuda_core, "deepgemm": with_deepgemm}


def main() -> None:
    results = PROGRAMS[sys.argv[1]]()
    next(results)  # the first is empty, and says that the GPU is ready
    start = time.perf_counter()
    digest = hashlib.sha256(b"".join(results)).hexdigest()
    os.write(1, (json.dumps({"digest": digest, "seconds": time.perf_counter() - start}) + "\n").encode())


if __name__ == "__main__":
    main()
