"""Stepfleet beside DBOS and LangGraph: alternating rounds, and the median of each figure."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

from benchmarks import plot, scale, servers
from benchmarks.workloads import WARM_UP, WORKLOADS

SYSTEMS = ["stepfleet", "dbos", "dbos-pinned", "langgraph", "bare"]
"""DBOS's threads often run faster when held to one core, so it is measured both ways.
`bare` is no peer but the floor, and is left out of the plot."""

COLUMNS = [
    ("throughput", "steps_per_s", "steps/s"),
    ("throughput", "cpu_ms", "CPU ms a step"),
    ("latency", "p50_ms", "p50 ms"),
    ("many", "wall_s", "wall s"),
    ("many", "peak_mb", "memory MB"),
    ("long", "wall_s", "wall s"),
    ("long", "stored_mb", "stored MB"),
    ("throughput", "cpu_ms_store", "the store's CPU ms a step"),
]
PLOTTED = 4


def python_for(peer):
    if peer in ("stepfleet", "bare"):
        return sys.executable
    venv = servers.ROOT / ".tools" / peer
    pins = servers.ROOT / "benchmarks/peers" / f"{peer}.txt"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, venv], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--compile", "-p", venv, "-r", pins], check=True)
    return venv / "bin/python"


def servers_for(peer, model_url, manifests):
    if peer == "bare":
        return nullcontext({"pids": {}, "size_command": ["echo", "0"]})
    return servers.fleet(model_url, manifests) if peer == "stepfleet" else servers.postgres()


def measure(system, name):
    peer = system.removesuffix("-pinned")
    pin = ["taskset", "-c", "0"] if peer != system else []
    driver = [*pin, python_for(peer), "-m", "benchmarks.driver", peer, name]
    manifests = [
        servers.manifest(each.model, each.model, recursion_limit=each.steps)
        for each in (WARM_UP, WORKLOADS[name])
    ]
    with servers.model_server() as model_url, servers_for(peer, model_url, manifests) as setup:
        argument = json.dumps({**setup, "model_url": model_url})
        return json.loads(subprocess.check_output([*driver, argument], cwd=servers.ROOT))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="also draw the figures, as SVG")
    parser.add_argument("--scale", action="store_true", help="also run the loads of scale.py")
    args = parser.parse_args()

    results = defaultdict(list)
    for name in args.workloads:
        for system in args.systems * args.rounds:
            results[system, name].append(figures := measure(system, name))
            print(system, name, json.dumps(figures), file=sys.stderr)

    medians = {
        f"{name}: {title}": {
            system: statistics.median(figures.get(key, 0) for figures in results[system, name])
            for system in args.systems
        }
        for name, key, title in COLUMNS
        if name in args.workloads
    }
    print("| |", " | ".join(args.systems), "|")
    print("|---" * (len(args.systems) + 1) + "|")
    for title, values in medians.items():
        print(f"| {title} |", " | ".join(map(plot.number, values.values())), "|")
    if args.plot:
        panels = {
            title: {system: value for system, value in values.items() if system != "bare"}
            for title, values in islice(medians.items(), PLOTTED)
        }
        args.plot.write_text(plot.svg(panels))
    if args.scale:
        print()
        scale.main()


if __name__ == "__main__":
    main()
