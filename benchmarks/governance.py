"""What the controls add to a step, and how the scan for personal data grows with its text."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.workloads import WARM_UP, WORKLOADS
from stepfleet.governance.pii import Redactor

ROUNDS = 25
# The product has no switch for its budget and audit rows, so the baseline cuts them out.
BARE_APP = """
from stepfleet import App, Context
from stepfleet_workers import held_run

async def ungoverned(ctx, runner, raised):
    return await runner.call(ctx, await ctx.conversation.begin(ctx))

held_run.run_on_fleet = ungoverned
Context.audit = lambda *args, **data: None
app = App()
"""
PLAIN_TOOL_APP = """
from stepfleet import App

app = App()

@app.tool
def calculator(expression: str) -> str:
    return str(sum(map(int, expression.split("+"))))
"""
CONTROLS = {
    "policies": [{"id": "sums", "tools": ["calculator"], "required_scopes": ["sums"]}],
    "limits": {"max_tool_calls": 50},
    "guardrails": {"providers": ["pii"]},
}
FLEETS = {
    "No controls": ({}, {"app.py": BARE_APP}),
    "Defaults: limits and audit": ({}, {}),
    "With a policy and `pii`": (CONTROLS, {}),
    "Defaults, and a sync tool that is not idempotent": ({}, {"app.py": PLAIN_TOOL_APP}),
}
TEXTS = {
    "Prose": "The order shipped on 2 January. ",
    "One word": "a",
    "Near addresses": "a@a.a-",
    "One number": "4",
    "Near phone numbers": "+1 ",
    "Addresses": "a@b.cc ",
    "Near card numbers": "4111 ",
}


def step_costs():
    with ExitStack() as stack:
        model_url, setups = stack.enter_context(servers.model_server()), {}
        for name, (spec, files) in FLEETS.items():
            loads = (WARM_UP, WORKLOADS["throughput"])
            manifests = [servers.manifest(each.model, each.model, **spec) for each in loads]
            setups[name] = stack.enter_context(servers.fleet(model_url, manifests, files=files))
        rounds = [{name: drive(setup) for name, setup in setups.items()} for _ in range(ROUNDS)]
    print("| Fleet | Steps/s | CPU ms a step | Added |\n|---|---|---|---|")
    for name in FLEETS:
        rate, cpu = (
            statistics.median(r[name][k] for r in rounds) for k in ("steps_per_s", "cpu_ms")
        )
        added = statistics.median(r[name]["cpu_ms"] / r["No controls"]["cpu_ms"] for r in rounds)
        print(f"| {name} | {rate:,.0f} | {cpu:.3f} | {added - 1:.0%} |")


def drive(setup):
    driver = [sys.executable, "-m", "benchmarks.driver", "stepfleet", "throughput"]
    return json.loads(subprocess.check_output([*driver, json.dumps(setup)], cwd=servers.ROOT))


def scan_times():
    print("\n| Text | 1 MB, s | 10 MB, s |\n|---|---|---|")
    for name, unit in TEXTS.items():
        seconds = []
        for size in (1_000_000, 10_000_000):
            text, began = unit * (size // len(unit)), time.process_time()
            Redactor().text(text)
            seconds.append(f"{time.process_time() - began:.2f}")
        print(f"| {name} |", " | ".join(seconds), "|")


if __name__ == "__main__":
    step_costs()
    scan_times()
