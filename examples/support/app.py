"""A support agent's tools. The payment provider is a file, `refunds.jsonl`."""

import json
import re
import time
from pathlib import Path

from pydantic import BaseModel, PositiveFloat

from stepfleet import App, Reply, ToolContext, ToolError, mock, tool_call

app = App()

SETTLING_SECONDS = 2


class Order(BaseModel):
    id: str
    total: float
    customer_email: str


ORDERS = {
    "A-1001": Order(id="A-1001", total=19.9, customer_email="first@example.com"),
    "A-1002": Order(id="A-1002", total=80, customer_email="second@example.com"),
}


@app.tool(idempotent=True)
def lookup_order(order_id: str) -> Order:
    """Find an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.", "invalid_arguments")
    return ORDERS[order_id]


@app.tool
def refund(ctx: ToolContext, order_id: str, amount: PositiveFloat) -> str:
    """Pay money back."""
    if amount > lookup_order(order_id).total:
        raise ToolError("That is more than the order's total.", "invalid_arguments")
    payment = {"key": ctx.idempotency_key, "order_id": order_id, "amount": amount}
    with Path("refunds.jsonl").open("a") as payments:
        payments.write(json.dumps(payment) + "\n")
    time.sleep(SETTLING_SECONDS)  # time enough to kill the worker, and see that it pays only once
    return f"Refunded {amount:g} for {order_id}."


def scripted(request):
    """Stands in for a model: looks up the order that is named, and refunds all of it."""
    last, spent = (
        request.messages[-1],
        {"input_tokens": 300, "output_tokens": 20, "cost_usd": 0.001},
    )
    if last.role == "user" and (named := re.search(r"A-\d+", last.content)):
        return Reply(tool_calls=(tool_call("lookup_order", order_id=named[0]),), **spent)
    if last.role == "tool" and last.content.startswith("{"):
        order = json.loads(last.content)
        call = tool_call("refund", order_id=order["id"], amount=order["total"])
        return Reply(tool_calls=(call,), **spent)
    return Reply(last.content if last.role == "tool" else "Which order is it?", **spent)


app.model("scripted", mock(respond=scripted))
