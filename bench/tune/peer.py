"""Compiles and times variants one after the other in CuPy. main.go gives it the job, and reads its answer."""

import json
import statistics
import sys
import time

import cupy
import numpy

job = json.load(sys.stdin)
arguments = [
    cupy.random.random(a["Count"], dtype=a["Type"]) if a["Count"] else numpy.frombuffer(bytes.fromhex(a["Value"]), a["Type"])[0]
    for a in job["Arguments"]
]
scrub = cupy.empty(2 * cupy.cuda.Device().attributes["L2CacheSize"], cupy.uint8)


def measure(defines: list[str], grid: list[int], block: list[int], launches: int) -> int:
    """Returns the median time in nanoseconds of all launches but the first, each with a cold L2 cache."""
    kernel = cupy.RawKernel(job["Source"], job["Kernel"], options=tuple("-D" + d for d in defines))
    kernel.compile()
    events = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(launches)]
    for start, end in events:
        scrub.data.memset_async(0, scrub.size)
        start.record()
        kernel(tuple(grid), tuple(block), tuple(arguments))
        end.record()
    end.synchronize()
    return round(1e6 * statistics.median(cupy.cuda.get_elapsed_time(*pair) for pair in events[1:]))


def measure_all(variants: list[dict]) -> list[int]:
    return [measure(v["Defines"], v["Grid"], v["Block"], v["Launches"]) for v in variants]


winners = measure_all(job["Winners"])  # first, so that loading NVRTC is no part of the loop
began = time.perf_counter_ns()
times = measure_all(job["Variants"])
json.dump({"Took": time.perf_counter_ns() - began, "Times": times, "Winners": winners}, sys.stdout)
