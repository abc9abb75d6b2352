from datetime import date

import pytest
from pydantic import BaseModel, Field

from stepfleet import Agent, LLMCall, RunFailedError, calculator, mock, tool_call


class Invoice(BaseModel):
    total: int = Field(gt=0)
    due: date


GOOD = '{"total": 2, "due": "2027-01-31"}'
VALUE = {"total": 2, "due": "2027-01-31"}
both = pytest.mark.parametrize("output", [Invoice, Invoice.model_json_schema()])


@both
@pytest.mark.parametrize(
    "text", [GOOD, f"Here:\r\n```json\r\n{GOOD}\r\n```", f"<think>{{</think>{GOOD}"]
)
async def test_a_valid_answer_is_the_output(output, text):
    model = mock(replies=[tool_call("calculator", expression="1+1"), text])
    agent = Agent(model=model, system="Read it.", tools=[calculator], output=output)
    assert (await agent.run("Go")).output == VALUE
    assert model.requests[0].system.startswith("Read it.") and '"due"' in model.requests[0].system


@both
async def test_a_wrong_answer_goes_back_with_the_reason(output):
    model = mock(replies=["Two.", GOOD.replace("2,", "-2,"), GOOD])
    assert (await LLMCall(model=model, output=output).run("Go")).output == VALUE
    told = [request.messages[-1].content for request in model.requests]
    assert "JSON:" in told[1] and "total:" in told[2]


@both
@pytest.mark.parametrize("reply", ['{"total": NaN}', tool_call("answer"), "[" * 10_000])
async def test_repairs_are_bounded(output, reply):
    model = mock(reply=reply)
    with pytest.raises(RunFailedError) as failed:
        await LLMCall(model=model, output=output).run("Go")
    assert (failed.value.code, len(model.requests)) == ("invalid_output", 3)


@pytest.mark.parametrize("output", [list[float], {"items": {"type": "number"}}])
@pytest.mark.parametrize("wrong", ["[NaN]", '["NaN"]', "[1e999]", "[true]"])
async def test_what_is_no_finite_number_is_repaired(output, wrong):
    model = mock(replies=[wrong, "[1.5]"])
    assert (await LLMCall(model=model, output=output).run("Go")).output == [1.5]


async def test_a_number_too_large_is_repaired_where_the_schema_takes_anything():
    model = mock(replies=['{"a": 1e999}', '{"a": 1}'])
    assert (await LLMCall(model=model, output={"type": "object"}).run("Go")).output == {"a": 1}


@pytest.mark.parametrize(("output", "text", "value"), [(list[int], "[1]", [1]), ({}, "null", None)])
async def test_any_type_will_do(output, text, value):
    assert (await LLMCall(model=mock(reply=text), output=output).run("Go")).output == value


def test_a_wrong_schema_fails_at_once_and_nothing_is_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    for output in ({"type": "text"}, {"$ref": (tmp_path / "other.json").as_uri()}, object(), "x"):
        with pytest.raises(ValueError, match="JSON Schema"):
            LLMCall(model=mock(), output=output)
