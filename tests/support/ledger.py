"""Lets tools, in other processes, report their effects and wait for the test's word."""

import asyncio
import json
import os
from pathlib import Path


def note(**entry):
    with Path("ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps({**entry, "pid": os.getpid()}) + "\n")


def is_open(gate):
    return not gate or Path(f"{gate}.open").exists()


async def pass_gate(gate):
    while not is_open(gate):
        await asyncio.sleep(0.02)
