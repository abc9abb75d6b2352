"""The app of the tests of metrics, traces and logs."""

import logging
import time

from opentelemetry import trace

from stepfleet import Agent, App, ToolError
from tests.apps import basic, queues
from tests.support.ledger import is_open

app = App()
app.consumer("crawl", idempotent=True)(queues.crawl)
app.consumer("ship")(queues.ship)


@app.tool(idempotent=True)
def current_span() -> str:
    logging.getLogger("shop").warning("Looked at\nthe span.")
    return trace.format_span_id(trace.get_current_span().get_span_context().span_id)


@app.tool(idempotent=True)
def refuse(reason: str) -> str:
    raise ToolError(reason, reason)


@app.tool(idempotent=True)
async def block_until(gate: str) -> str:
    while not is_open(gate):
        time.sleep(0.02)
    return "unblocked"


tools = [basic.lookup, current_span, refuse, block_until, *map(app.queue_tool, ["crawl", "ship"])]
app.add("helper", Agent(model="test/scripted", tools=tools))
