"""Runs a streamed tool loop against a model server, in each format. Exits with 1 if one fails."""

import argparse
import asyncio
import json
import sys

from stepfleet import Agent, Message, StepfleetError, ToolCall
from stepfleet.engine.runtime import Runtime
from stepfleet.models.remote import WIRES
from stepfleet.runners.runner import run_in_process
from stepfleet.settings import Settings
from stepfleet.settings.models import Provider


def question(city):
    return Message("user", f"What is the weather in {city}?")


def example(city, degrees):
    """A very small model calls a tool only after it has seen that done."""
    call = ToolCall("get_weather", json.dumps({"city": city}), f"call_{city}")
    return [
        question(city),
        Message("assistant", tool_calls=(call,)),
        Message("tool", f"{degrees} degrees", tool_call_id=call.id),
        Message("assistant", f"It is {degrees} degrees in {city}."),
    ]


async def check(kind, options):
    cities, events = [], []

    def get_weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "37 degrees"

    provider = Provider(kind=kind, base_url=options.url, api_key_env=options.api_key_env)
    agent = Agent(
        model=f"checked/{options.model}", tools=[get_weather], temperature=options.temperature
    )
    history = [*example("Paris", 21), *example("Tokyo", 14), question("Oslo")]
    async with Runtime(Settings(providers={"checked": provider})) as runtime:
        result = await run_in_process(agent, history, runtime, on_event=events.append)
    streamed = "".join(event.data["text"] for event in events if event.type == "stream.token")
    seen = f"get_weather{cities} -> {result.output!r}"
    expected = {
        "the tool was called with its argument": any(cities),
        "the answer has the tool's result": "37" in result.output,
        "the answer was streamed": streamed.endswith(result.output),
        "tokens were counted": result.usage.input_tokens and result.usage.output_tokens,
    }
    if missed := [claim for claim, holds in expected.items() if not holds]:
        raise StepfleetError("check", f"it is not true that {missed[0]}: {seen}")
    usage = result.usage
    return (
        f"{seen} ({usage.model_calls} calls, {usage.input_tokens} tokens in, "
        f"{usage.cache_read_tokens} of them cached, {usage.output_tokens} out)"
    )


def main():
    parser = argparse.ArgumentParser("check-model", description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("model")
    parser.add_argument("--kind", action="append", choices=WIRES, help="by default, all three")
    parser.add_argument("--api-key-env", help="the variable that holds the key")
    parser.add_argument("--temperature", type=float)
    options, failed = parser.parse_args(), False
    for kind in options.kind or WIRES:
        try:
            print(f"ok      {kind}: {asyncio.run(check(kind, options))}")
        except (StepfleetError, ValueError) as error:
            failed = True
            print(f"FAILED  {kind}: {error}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
