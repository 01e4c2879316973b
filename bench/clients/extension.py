"""Build a PyTorch extension with load_inline, and use it. It knows nothing of kernelc.

    python extension.py DIR

It prints one line of JSON: a digest of its numbers and its machine code, and the seconds
that nvcc took. Without a GPU it computes on the host, and needs TORCH_CUDA_ARCH_LIST.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

SOURCE = """
__host__ __device__ float wave(float x) { return expf(-x) * sinf(9 * x); }

__global__ void waves(float* x) { x[threadIdx.x] = wave(x[threadIdx.x]); }

void apply(torch::Tensor x) {
    float* data = x.data_ptr<float>();
    if (x.is_cuda()) waves<<<1, x.numel()>>>(data);
    else for (int i = 0; i < x.numel(); i++) data[i] = wave(data[i]);
}
"""
OBJECT = "cuda.cuda.o"


def seconds_of_nvcc(build: Path) -> float:
    """Read ninja's log, whose lines hold a step's start and end in milliseconds, a time and its output."""
    steps = [line.split("\t") for line in (build / ".ninja_log").read_text().splitlines()[1:]]
    return next((int(step[1]) - int(step[0])) / 1000 for step in steps if step[3] == OBJECT)


def main() -> None:
    build = Path(sys.argv[1])
    module = cpp_extension.load_inline(
        "waves", cpp_sources="void apply(torch::Tensor x);", cuda_sources=SOURCE, functions=["apply"], build_directory=str(build)
    )
    inputs = torch.linspace(0.05, 0.95, 256)
    x = inputs.to("cuda" if torch.cuda.is_available() else "cpu", copy=True)
    module.apply(x)
    torch.testing.assert_close(x.cpu(), torch.exp(-inputs) * torch.sin(9 * inputs))

    listing = subprocess.check_output([f"{cpp_extension.CUDA_HOME}/bin/cuobjdump", "-sass", build / OBJECT])
    code = b"".join(line for line in listing.splitlines() if line.lstrip().startswith(b"/*"))
    digest = hashlib.sha256(x.cpu().numpy().tobytes() + code).hexdigest()
    print(json.dumps({"digest": digest, "seconds": seconds_of_nvcc(build)}))


if __name__ == "__main__":
    main()
