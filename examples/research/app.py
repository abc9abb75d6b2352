"""A research agent's crawler and models. The crawl is a wait, and the models are scripted."""

import asyncio
import json
import os

from stepfleet import App, Job, RunError, mock, tool_call

app = App()

CRAWL_SECONDS = float(os.environ.get("CRAWL_SECONDS", 20 * 60))


@app.consumer("crawl", idempotent=True)
async def crawl(job: Job) -> str:
    """Meanwhile the run is parked, and holds no worker."""
    await asyncio.sleep(CRAWL_SECONDS)
    return f"Notes on {job.arguments['topic']}."


def overloaded(request):
    raise RunError("provider_error", "This model is always overloaded, to show the fallback.")


def scripted(request):
    """Asks for the time, then for a crawl, then puts the two together."""
    asked = max(index for index, each in enumerate(request.messages) if each.role == "user")
    match [each.content for each in request.messages[asked:] if each.role != "assistant"]:
        case [_]:
            return tool_call("time__get_current_time", timezone="UTC")
        case [topic, _]:
            return tool_call("crawl", topic=topic)
        case [_, now, notes]:
            return f"Report of {json.loads(now)['datetime'][:10]}: {notes}"


app.model("overloaded", mock(respond=overloaded))
app.model("scripted", mock(respond=scripted))
