"""Tools that take their process down."""

import ctypes
import os
import signal
import sys
import time

from stepfleet import Agent, App
from tests.apps.basic import lookup
from tests.support.ledger import is_open, note

if sys.argv[0].endswith("cell.py") and is_open("cells-hang"):
    time.sleep(600)

app = App()


@app.tool(idempotent=True)
async def die(how: str) -> str:
    note(tool="die", how=how)
    if is_open("mended"):
        return "mended"
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "segfault":
        ctypes.string_at(0)
    time.sleep(600)
    return "woke"


app.add("helper", Agent(model="test/scripted", tools=[die, lookup]))
