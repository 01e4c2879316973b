"""Prints the nanoseconds of one hit in PyCUDA's cache for each line of input."""

import sys
import time
from pathlib import Path

import pycuda.compiler


def main(file: str, arch: str, cache: Path) -> None:
    source = Path(file).read_text()
    cache.mkdir()

    def compile_source() -> None:
        pycuda.compiler.compile(source, arch=arch, no_extern_c=True, cache_dir=str(cache))

    def entries() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in cache.iterdir()}

    compile_source()
    stored = entries()
    for _ in sys.stdin:
        start = time.perf_counter_ns()
        compile_source()
        elapsed = time.perf_counter_ns() - start
        if not stored or entries() != stored:
            sys.exit("PyCUDA compiled again")
        print(elapsed, flush=True)


main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
