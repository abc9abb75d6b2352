import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet import ToolError, calculator


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("17 * 24", "408"),
        ("6 / 3", "2"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3", "0.333333333333333"),
        (" 2^10 + 1", "1025"),
        ("2 ** -2", "0.25"),
        ("10**30 + 1", "1" + "0" * 29 + "1"),
        ("sqrt(16) + round(2.346, 2)", "6.35"),
        ("round(1.0001 ** 10000, 3)", "2.718"),
        ("12345678901234567.89 * 100", "1234567890123456789"),
        ("1.000000000000000001 - 1", "1e-18"),
        ("99_999_999_999_999.99 + .02", "100000000000000.01"),
        ("0e999999999 + 7 % (-3)", "-2"),
    ],
)
async def test_answers(expression, answer):
    assert await calculator(expression) == answer


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "1/0",
        "__import__('os')",
        "'a'*9",
        "(-1)**.5",
        "1+" * 999,
        "round(1,10**9)",
        "1,5",
        "100 + 10% - 5",
    ],
)
async def test_refuses(expression):
    with pytest.raises(ToolError, match="Cannot evaluate"):
        await calculator(expression)


@given(st.text("0123456789+-*/%^(). e", max_size=25))
def test_any_text_gives_a_number_or_a_tool_error(expression):
    with suppress(ToolError):
        assert asyncio.run(calculator(expression)).lstrip("-")[0].isdigit()
