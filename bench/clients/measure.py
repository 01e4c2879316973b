"""Measure the programs of programs.py and extension.py on a GPU, with `kernelc run` and without.

    python bench/clients/measure.py DIR [PROGRAM...]

DIR holds kernelc and kernelcd. A PROGRAM is cupy, jiterator, cuda.core or load_inline,
which are the default, or deepgemm. MPIRUN replaces the launcher, and may hold its options.
The cold jobs take turns, ROUNDS times (default 3), and the medians count.
A pretend node is a home and a temporary directory, so every cache is that node's own.
The run fails if any numbers differ, or if a kernel is compiled twice.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

NODES, RANKS_PER_NODE = 2, 4
DEFAULT = ["cupy", "jiterator", "cuda.core", "load_inline"]


class Failure(Exception):
    """A check did not hold."""


@dataclass
class Run:
    digests: set[str]
    work: float  # the slowest rank's seconds after its GPU was ready
    whole: float  # the command's seconds


def timed(command: Sequence[str]) -> tuple[str, float]:
    """Return a command's output and seconds. Its warnings are shown, but not the progress of warm."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    seconds = time.perf_counter() - start
    sys.stderr.write(re.sub(r"(?m)^\[\d+/\d+\] .*: compiled\n", "", done.stderr))
    done.check_returncode()
    return done.stdout, seconds


def run(command: Sequence[str]) -> Run:
    output, whole = timed(command)
    ranks = [json.loads(line) for line in output.splitlines()]
    return Run({rank["digest"] for rank in ranks}, max(rank["seconds"] for rank in ranks), whole)


def median(runs: Sequence[Run]) -> Run:
    return sorted(runs, key=lambda one: one.whole)[len(runs) // 2]


def job(nodes: Sequence[list[str]], command: list[str]) -> list[str]:
    """Return the launcher's command line for some ranks on each node."""
    parts = [word for node in nodes for word in (":", "-n", str(RANKS_PER_NODE), *node, *command)]
    return shlex.split(os.environ.get("MPIRUN", "mpirun")) + parts[1:]


def new_node(scratch: str) -> list[str]:
    """Return the words that put a command on a new pretend node."""
    home = tempfile.mkdtemp(dir=scratch)
    os.makedirs(home + "/.cache/torch/kernels")  # PyTorch does not make the parents
    return ["env", "-u", "XDG_CACHE_HOME", "-u", "CUPY_CACHE_DIR", "-u", "CUDA_CACHE_PATH",
            f"HOME={home}", f"TMPDIR={home}", f"KERNELC_CACHE_DIR={home}/kernelc"]  # fmt: skip


def compiles(kernelc: str, nodes: Sequence[list[str]]) -> int:
    """Count what the nodes have compiled, through kernelc or past it."""
    stats = [json.loads(timed([*node, kernelc, "cache", "stats", "--json"])[0]) for node in nodes]
    return sum(s["compiled"] + sum(s["passed_on"].values()) for s in stats)


def compare(what: str, warm: Run, cold: Run) -> None:
    print(f"{what} worked for {warm.work:.2f} s against {cold.work:.1f} s: {cold.work / warm.work:.1f} times as fast "
          f"(the whole command, {warm.whole:.1f} s against {cold.whole:.1f} s: {cold.whole / warm.whole:.1f})", flush=True)  # fmt: skip


def measure(name: str, binaries: Path, scratch: str) -> None:
    kernelc, kernelcd = str(binaries / "kernelc"), str(binaries / "kernelcd")
    program = [sys.executable, str(Path(__file__).with_name("programs.py")), name]
    through = [kernelc, "run", *program]
    recording = f"{scratch}/{name}.yaml"

    run(new_node(scratch) + program)  # which leaves the .pyc files
    cold = run(new_node(scratch) + program)
    plains: list[Run] = []
    onces: list[Run] = []
    for _ in range(int(os.environ.get("ROUNDS", "3"))):  # two runs of one job differ by up to a tenth
        plain_nodes = [new_node(scratch) for _ in range(NODES)]
        plains.append(run(job(plain_nodes, program)))
        nodes = [new_node(scratch) for _ in range(NODES)]
        onces.append(run([kernelcd, "--job", "--", *job(nodes, through)]))
    plain, once = median(plains), median(onces)
    print(f"{name}: {NODES * RANKS_PER_NODE} ranks on {NODES} nodes compiled {compiles(kernelc, nodes)} times, "
          f"in {once.whole:.1f} s against {plain.whole:.1f} s: {once.whole / plain.whole:.2f} of the time "
          f"(the work alone, {once.work:.1f} s against {plain.work:.1f} s: {once.work / plain.work:.2f})", flush=True)  # fmt: skip

    def with_cache(node: list[str]) -> list[str]:
        """Return a new home with the node's cache, which holds every kernel."""
        return [*new_node(scratch), node[-1], "KERNELC_CACHE_ONLY=1"]

    recorded = run([*with_cache(nodes[0]), f"KERNELC_RECORD={recording}", *through])
    login = new_node(scratch)
    output, warming = timed([*login, kernelc, "warm", "--json", recording])
    kernels = json.loads(output)["compiled"]
    print(f"{name}: warm compiled its {kernels} kernels on {len(os.sched_getaffinity(0))} cores in {warming:.2f} s "
          f"against {cold.work:.1f} s: {cold.work / warming:.1f} times as fast", flush=True)  # fmt: skip

    warms = [run(job([with_cache(node) for node in nodes], through)) for _ in plains]
    own = run(job(plain_nodes, program))
    alone = run([*with_cache(login), *through])
    compare(f"{name}: the job with only kernelc's cache warm", median(warms), plain)
    compare(f"{name}: the job with its own caches warm, and no kernelc,", own, plain)
    compare(f"{name}: one process with only kernelc's cache warm", alone, cold)

    if any(other.digests != cold.digests for other in (*plains, *onces, recorded, *warms, own, alone)):
        raise Failure("the numbers differ")
    if compiles(kernelc, nodes) != kernels:
        raise Failure(f"the job did not compile each of its {kernels} kernels once")


def measure_extension(binaries: Path, scratch: str) -> None:
    kernelc, node, build = str(binaries / "kernelc"), new_node(scratch), Path(scratch, "extension")

    def built(*prefix: str) -> Run:
        shutil.rmtree(build, ignore_errors=True)
        build.mkdir()
        return run([*node, *prefix, sys.executable, str(Path(__file__).with_name("extension.py")), str(build)])

    plain, cold, again = built(), built(kernelc, "run"), built(kernelc, "run")
    print(f"load_inline: built again in an emptied directory, nvcc's step took {again.work:.2f} s against {plain.work:.1f} s: "
          f"{plain.work / again.work:.0f} times as fast (the whole command, {again.whole:.1f} s against {plain.whole:.1f} s; "
          f"nvcc's step in the first build, {cold.work / plain.work:.2f} of the time)", flush=True)  # fmt: skip

    if not plain.digests == cold.digests == again.digests:
        raise Failure("the numbers or the machine code differ")
    if compiles(kernelc, [node]) != 1:
        raise Failure("the extension was not compiled once")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    # Where packages lack their .pyc files, each process would compile Python for longer than it works.
    bytecode = tempfile.TemporaryDirectory()
    os.environ.update(PYTHONPYCACHEPREFIX=bytecode.name, PYTHONDONTWRITEBYTECODE="")
    binaries, failures = Path(sys.argv[1]).resolve(), []
    for name in sys.argv[2:] or DEFAULT:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                if name == "load_inline":
                    measure_extension(binaries, scratch)
                else:
                    measure(name, binaries, scratch)
        except (Failure, subprocess.SubprocessError) as cause:
            failures.append(f"FAIL: {name}: {cause}")
    if failures:
        sys.exit("\n".join(failures))
    print("PASS: the same numbers in every run, and each kernel compiled once")


if __name__ == "__main__":
    main()
