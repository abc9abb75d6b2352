"""Times one system on one workload, in that system's environment. `compare` starts it.

A system is a module in `peers/` whose `serve(setup, workload)` yields `run(model) -> answer`.
"""

import asyncio
import importlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import uvloop

from benchmarks.workloads import WARM_UP, WORKLOADS

DEADLINE_SECONDS = 300


async def drive(run, workload):
    """Each run's seconds. A wrong answer voids the measurement."""
    tickets, seconds = iter(range(workload.runs)), []

    async def lane():
        for _ in tickets:
            began = time.perf_counter()
            answer = await run(workload.model)
            assert answer == workload.answer, answer
            seconds.append(time.perf_counter() - began)

    async with asyncio.timeout(DEADLINE_SECONDS):
        await asyncio.gather(*(lane() for _ in range(workload.at_once)))
    return seconds


def total(pid, measure):
    root, amount = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            amount += measure(process)
    return amount


def cpu_seconds(pids):
    return {name: total(pid, lambda p: sum(p.cpu_times()[:4])) for name, pid in pids.items()}


def sample_memory(pids, samples):
    # PSS counts shared pages, such as Postgres's buffers, once.
    def pss(process):
        return process.memory_full_info().pss

    with suppress(psutil.NoSuchProcess):
        while True:
            time.sleep(0.9)  # first, or it would slow the client while that submits
            samples.append(sum(total(pid, pss) for pid in pids.values()))


def stored_bytes(setup):
    return int(subprocess.check_output(setup["size_command"]))


async def main(system, name, setup):
    workload, pids = WORKLOADS[name], {"driver": os.getpid(), **setup["pids"]}
    async with importlib.import_module(f"benchmarks.peers.{system}").serve(setup, workload) as run:
        await drive(run, WARM_UP)
        memory = [0]
        if name == "many":  # sampling costs CPU, so only where memory is the question
            threading.Thread(target=sample_memory, args=(pids, memory), daemon=True).start()
        size, cpu, began = stored_bytes(setup), cpu_seconds(pids), time.perf_counter()
        seconds = await drive(run, workload)
        wall, steps = time.perf_counter() - began, workload.runs * workload.steps
        used = {k: (after - cpu[k]) * 1000 / steps for k, after in cpu_seconds(pids).items()}
        figures = {
            "steps_per_s": steps / wall,
            "cpu_ms": sum(used.values()),
            **{f"cpu_ms_{part}": ms for part, ms in used.items()},
            "p50_ms": statistics.median(seconds) * 1000,
            "wall_s": wall,
            "peak_mb": max(memory) / 1e6,
            "stored_mb": (stored_bytes(setup) - size) / 1e6,
        }
        print(json.dumps({k: round(value, 3) for k, value in figures.items()}), flush=True)
        os._exit(0)  # some peers take long to stop


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3])))
