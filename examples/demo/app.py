"""A support agent whose tools write down each time that they run."""

import json
import os
import time
from pathlib import Path

from stepfleet import App, Job, mock, tool_call

LEDGER = Path("ledger.jsonl")

app = App()


def write_down(tool):
    with LEDGER.open("a") as ledger:
        print(json.dumps({"tool": tool, "pid": os.getpid()}), file=ledger)


@app.tool(idempotent=True)
def lookup_order(order_id: str) -> dict:
    """Find an order."""
    write_down("lookup_order")
    return {"order_id": order_id, "total": 42.5}


@app.tool
def refund(order_id: str, amount: float) -> str:
    """Pay money back."""
    write_down("refund")
    return f"Refunded {amount} for {order_id}."


@app.consumer("mail")
def send_receipt(job: Job) -> str:
    """Runs in the consumer's process. The manifest declares the tool that leads here."""
    write_down("send_receipt")
    time.sleep(0.5)  # the run is parked meanwhile
    return f"Mailed the receipt for {job.arguments['order_id']}."


def scripted(request):
    results = [message.content for message in request.messages if message.role == "tool"]
    if not results:
        return tool_call("lookup_order", order_id="A-1001")
    if len(results) == 1:
        return tool_call("refund", order_id="A-1001", amount=json.loads(results[0])["total"])
    if len(results) == 2:
        refunded = json.loads(LEDGER.read_text().splitlines()[-1])
        if refunded["pid"] == os.getpid():
            time.sleep(60)  # a slow model; this worker is killed meanwhile
        return tool_call("send_receipt", order_id="A-1001")
    return f"[scripted model] {' '.join(results[1:])}"


app.model("scripted", mock(respond=scripted))
