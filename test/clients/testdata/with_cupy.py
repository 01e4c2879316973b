"""Compile as CuPy and cuda.core do for their users, and print a digest of each result.

Neither needs a GPU to compile, once it is told the architecture.
"""

import hashlib
import os

import cupy
from cuda.core import Program, ProgramOptions
from cupy.cuda import compiler

ELEMENTWISE = """
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
template <class T> __global__ void twice(CArray<T, 1, true, true> x) { x[threadIdx.x] *= T(2); }
"""


def report(image: bytes, symbols: object) -> None:
    os.write(1, f"{hashlib.sha256(image).hexdigest()} {symbols}\n".encode())


def main() -> None:
    compiler._get_arch_for_options_for_nvrtc = lambda arch=None: ("-arch=sm_90", "cubin")
    options = cupy._core.core.assemble_cupy_compiler_options(())
    report(compiler._preprocess("", options, "90", "nvrtc").encode(), None)
    for name in ("twice<float>", "twice<complex<double>>"):
        report(*compiler.compile_using_nvrtc(ELEMENTWISE, options, "90", name_expressions=[name]))

    program = Program("template <int N> __global__ void fill(int* x) { *x = N; }", "c++", ProgramOptions(arch="sm_90"))
    code = program.compile("cubin", name_expressions=("fill<3>",))
    report(bytes(code.code), code.symbol_mapping)


if __name__ == "__main__":
    main()
