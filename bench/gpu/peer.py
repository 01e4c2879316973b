"""The launch loop and the generated kernels of measure.go in CuPy, timed the same way."""

import statistics
import time
from collections.abc import Callable

import cupy

SIZE = 1 << 30
SAXPY = """extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""


def measure(repeats: int, work: Callable[[], object]) -> float:
    rounds = []
    for _ in range(1 + 9):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        cupy.cuda.get_current_stream().synchronize()
        rounds.append((time.perf_counter() - start) / repeats)
    return statistics.median(rounds[1:])


def main() -> None:
    x = cupy.arange(SIZE // 4, dtype=cupy.float32) * 1e-9
    y = cupy.zeros_like(x)
    a = cupy.float32(2)

    saxpy, args = cupy.RawKernel(SAXPY, "saxpy"), (cupy.int32(32), a, x, y)
    print(f"{'CuPy RawKernel launch':28} {measure(20000, lambda: saxpy((1,), (32,), args)) * 1e6:8.2f} us")

    axpy = cupy.ElementwiseKernel("float32 a, float32 x", "float32 y", "y += a * x", "axpy")
    brighten = cupy.ElementwiseKernel("uint8 x", "uint8 y", "y = x * 3 + 1", "brighten")
    dot = cupy.ReductionKernel("float32 x, float32 y", "float32 z", "x * y", "a + b", "z = a", "0", "dot")
    cases: list[tuple[str, int, int, Callable[[], object]]] = [
        ("copy", 2, 20, lambda: y.data.copy_from_device_async(x.data, SIZE)),
        ("fill", 1, 20, lambda: y.fill(1.5)),
        ("axpy", 3, 20, lambda: axpy(a, x, y)),
        ("sum", 1, 20, lambda: float(x.sum())),
        ("custom dot", 2, 1, lambda: float(dot(x, y))),
        ("uint8", 2, 5, lambda: brighten(x.view(cupy.uint8), y.view(cupy.uint8))),
    ]
    copy_rate = 0.0
    for name, passes, repeats, work in cases:
        rate = passes * SIZE / measure(repeats, work) / 1e9
        copy_rate = copy_rate or rate
        print(f"{'CuPy ' + name:28} {rate:8.0f} GB/s  {rate / copy_rate:.3f} of the copy")


if __name__ == "__main__":
    with cupy.cuda.Stream():
        main()
