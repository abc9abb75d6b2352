"""The basic app, a tool that reads its run's context, and an agent that calls itself."""

import os

from stepfleet import Agent, McpServer, ToolContext, mock, tool_call
from tests.apps.basic import app


@app.tool
def token_length(ctx: ToolContext) -> int:
    return len(ctx.context["token"])


def call_itself(request):
    last = request.messages[-1]
    return f"<{last.content}" if last.role == "tool" else tool_call("own__circle", message="on")


own = McpServer("own", f"{os.environ['STEPFLEET_URL']}/mcp", auth="own", tools=["circle"])
app.add("circle", Agent(model=mock(respond=call_itself), mcp_servers=[own]))
