"""Reads the terms out of a pile of contracts, one model call each."""

import asyncio
import json
import re
from datetime import date

from pydantic import BaseModel, Field

from stepfleet import App, Failure, Governed, Limits, LLMCall, Reply, map_reduce, mock

app = App()


class Terms(BaseModel):
    supplier: str
    yearly_fee_usd: int = Field(ge=0)
    ends_on: date


def as_rows(results):
    """One row for each contract, in the order of the input."""
    return [
        {"error": result.error["message"]} if isinstance(result, Failure) else result
        for result in results.values()
    ]


def contracts(text):
    """Takes `[{"name": ..., "text": ...}]`. An empty file still gets its row."""
    return [f"File: {file['name']}\n\n{file['text']}" for file in json.loads(text)]


reader = LLMCall(model="reader", system="Extract the terms of this contract.", output=Terms)
job = map_reduce(split=contracts, mapper=reader, reduce=as_rows, concurrency=20, on_error="collect")
# The default limits suit one conversation. For this job, money is the limit that matters.
limits = Limits(
    max_cost_usd=25,
    max_input_tokens=50_000_000,
    max_output_tokens=1_000_000,
    max_wall_clock_seconds=4 * 3600,
)
app.add("contracts", Governed(job, limits=limits))


def terms_in(text):
    found = re.search(r"with (.+), for \$(\d+) a year, until (\S+)\.", text)
    return json.dumps(dict(zip(Terms.model_fields, found.groups(), strict=True)) if found else {})


async def scripted(request):
    """Stands in for a model. It can read only the sample contracts."""
    await asyncio.sleep(0.2)
    return Reply(terms_in(request.messages[0].content), cost_usd=0.01)


app.model("scripted", mock(respond=scripted))
