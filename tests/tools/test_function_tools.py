import asyncio
import sys
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated, Literal

import pytest
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, RootModel

from stepfleet import Agent, RunFailedError, ToolCall, ToolContext, ToolError, mock, tool, tool_call


async def result_of(made, *calls):
    """What the model is told of each call, one a turn."""
    model = mock(replies=[*calls, "done"])
    await Agent(model=model, tools=[made]).run("go")
    return [message.content for message in model.requests[-1].messages if message.role == "tool"]


@tool
def book(ctx: ToolContext, day: date, json: Literal["a", "b"] = "a") -> dict:
    """Book a day.

    Args:
        day: Which one.
    """
    return {"weekday": day.isoweekday(), "json": json, "tenant": ctx.tenant}


def test_the_schema_comes_from_the_signature_and_hides_the_context():
    assert book.spec.description == "Book a day."
    assert book.spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["day"],
        "properties": {
            "day": {"type": "string", "format": "date", "description": "Which one."},
            "json": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
    }


def test_a_tool_can_be_renamed_described_and_still_called():
    made = tool(lambda x: x + 1, name="next", description="Adds one.")
    assert (made.name, made.spec.description, made(1)) == ("next", "Adds one.", 2)


async def test_arguments_are_converted_and_the_result_is_json():
    assert await result_of(book, tool_call("book", day="2027-01-04")) == [
        '{"weekday":1,"json":"a","tenant":"local"}'
    ]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (tool_call("book"), "day: this field is required"),
        (tool_call("book", day="2027-01-04", ctx={}), "ctx: unknown field"),
        (tool_call("bok"), "Did you mean 'book'?"),
        (ToolCall("book", '{"day": "20'), "not JSON"),
        (ToolCall("book", "[]"), "must be a JSON object"),
    ],
)
async def test_a_wrong_call_tells_the_model_why(call, told):
    [content] = await result_of(book, call)
    assert content.startswith("[invalid_arguments]")
    assert told in content


class Line(BaseModel, frozen=True):
    unit_price: float = Field(validation_alias=AliasChoices("price", "cost"))


@dataclass
class Tax:
    rates: RootModel[dict[int, float]]


@tool
def pay(
    amount: float = 0,
    at: datetime | None = None,
    hour: time | None = None,
    lines: tuple[Line, ...] = (),
    spares: frozenset[Line] = frozenset(),
    tax: Tax | None = None,
    extra: dict | None = None,
    flag: bool | int = 0,
    most: float = float("inf"),
) -> str:
    return f"{amount} {at} {lines} {flag}"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ('{"amount": "NaN"}', "amount: must be a finite number"),
        ('{"amount": -1e999}', "amount: must be a finite number"),
        ('{"amount": true}', "amount: must be a number, not true or false"),
        ('{"at": "20270105"}', "at: must be in ISO 8601"),
        ('{"hour": 930}', "hour: must be in ISO 8601"),
        ('{"at": 2027}', "at: must be in ISO 8601"),
        ('{"lines": [{"price": 1}, {"price": "inf"}]}', "lines[1].price: must be a finite"),
        ('{"spares": [{"price": true}]}', "spares[0].price: must be a number"),
        ('{"tax": {"rates": {"1": "nan"}}}', "tax.rates.1: must be a finite number"),
        ('{"extra": {"a": [1e999]}}', "extra.a[0]: must be a finite number"),
    ],
)
async def test_a_value_is_not_converted_into_one_that_was_not_meant(arguments, told):
    [content] = await result_of(pay, ToolCall("pay", arguments))
    assert content.startswith(f"[invalid_arguments] {told}")


async def test_a_value_with_one_meaning_is_converted():
    call = tool_call("pay", amount="5", at="2027-01-05T09:00", lines=[{"price": 1}], flag=True)
    assert await result_of(pay, call) == ["5.0 2027-01-05 09:00:00 (Line(unit_price=1.0),) True"]


@pytest.mark.parametrize(("sent", "form"), [("31.01.2027", "%d.%m.%Y"), ("20270131", "%Y%m%d")])
async def test_a_tools_own_validator_may_read_digits_as_a_time(sent, form):
    @tool
    def month(at: Annotated[datetime, BeforeValidator(lambda text: datetime.strptime(text, form))]):
        return at.month

    assert await result_of(month, tool_call("month", at=sent)) == ["1"]


def raises(error):
    raise error


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda: raises(ValueError("no")), "[internal] ValueError: no"),
        (lambda: raises(ToolError("later", "rate_limited")), "[rate_limited] later"),
        (lambda: sys.exit(3), "[internal] SystemExit: 3"),
        (lambda: next(iter(())), "[internal] RuntimeError"),
        (lambda: object(), "[internal] The tool ran, but its result is not JSON"),
        (lambda: "x" * (17 << 20), "[internal] The tool ran, but its result is over"),
        (lambda: "a\ud800", "a?"),
        (cancels_itself, "[internal] CancelledError"),
    ],
)
async def test_whatever_a_tool_does_becomes_a_result(function, told):
    [content] = await result_of(tool(function, name="t"), tool_call("t"))
    assert content.startswith(told)


@pytest.mark.parametrize(
    ("idempotent", "code", "runs"), [(True, "[timeout]", 2), (False, "[outcome_unknown]", 1)]
)
async def test_after_a_timeout_only_an_idempotent_tool_may_run_again(idempotent, code, runs):
    started = []

    @tool(timeout=0.01, idempotent=idempotent)
    async def hang():
        started.append(1)
        await asyncio.Event().wait()

    results = await result_of(hang, tool_call("hang"), tool_call("hang"))
    assert [content.split()[0] for content in results] == [code, code]
    assert len(started) == runs


async def test_a_fatal_tools_failure_ends_the_run():
    with pytest.raises(RunFailedError, match="division by zero"):
        await result_of(tool(lambda: 1 / 0, name="t", fatal=True), tool_call("t"))


def takes_an_event(event: asyncio.Event): ...


def take_undefined_type(orders: list[Order]): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (lambda: 1, {}, "tool name"),
        (lambda *xs: 1, {"name": "t"}, "named parameters"),
        (lambda: 1, {"name": "t", "timeout": 0}, "timeout"),
        (takes_an_event, {}, "non-JSON type"),
        (take_undefined_type, {}, "'take_undefined_type' .* undefined name 'Order'"),
    ],
)
def test_a_wrong_tool_is_refused_when_it_is_made(function, options, named):
    with pytest.raises(ValueError, match=named):
        tool(function, **options)
