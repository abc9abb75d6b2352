"""The built-in calculator: exact where it can be, and bounded in time and memory."""

import ast
import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Context, Inexact
from fractions import Fraction
from functools import partial
from typing import Any

from stepfleet.errors import ToolError
from stepfleet.tools.function import tool

MAX_CHARS = 1000
MAX_BITS = 4096
MAX_EXACT_DIGITS = 50

Number = int | Fraction | float


def _power(base: Number, exponent: Any) -> Any:
    if abs(exponent) * max(_bits(base) - 1, 0) > MAX_BITS:
        return float(base) ** float(exponent)  # an exact power would take too long
    return _exact(base) ** exponent


def _round(number: Any, digits: Any = 0) -> Any:
    if digits != int(digits) or abs(digits) > 100:
        raise ValueError("round takes a whole number of digits, up to 100")
    return round(number, int(digits))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: _exact(left) / right,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    **{
        name: getattr(math, name)
        for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "floor", "ceil")
    },
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


@tool(idempotent=True)
async def calculator(expression: str) -> str:
    """Evaluate arithmetic: + - * / // % **, and functions such as sqrt, log and round."""
    try:
        if len(expression) > MAX_CHARS:
            raise ValueError(f"it is over {MAX_CHARS} characters")
        if re.search(r"%\s*[-+]", expression):
            raise ValueError("% gives the remainder. For 10%, write 10/100")
        source = expression.strip().replace("^", "**")
        return _written(_evaluate(source, ast.parse(source, mode="eval").body))
    except ZeroDivisionError:
        reason = "division by zero"
    except OverflowError:
        reason = "a number is too large"
    except RecursionError, MemoryError:
        reason = "it is nested too deeply"
    except (SyntaxError, ValueError, TypeError) as error:
        reason = str(error.args[0])
    raise ToolError(f"Cannot evaluate this: {reason}.", "invalid_arguments")


def _evaluate(source: str, node: ast.expr) -> Number:
    value: Number
    inner = partial(_evaluate, source)
    match node:
        case ast.Constant(int(whole)) if not isinstance(whole, bool):
            value = whole
        case ast.Constant(float(decimal)) if math.isfinite(decimal):
            # As written, so that no digit is lost. Only a zero can have a huge exponent.
            value = Fraction(ast.get_source_segment(source, node) or "") if decimal else 0
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](inner(left), inner(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](inner(operand))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(inner, arguments))
        case _:
            raise ValueError(f"{ast.unparse(node)!r} is not arithmetic")
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if isinstance(value, Fraction) and value.denominator.bit_length() > MAX_BITS // 8:
        value = float(value)
    if _bits(value) > MAX_BITS or (isinstance(value, float) and not math.isfinite(value)):
        raise OverflowError
    return value


def _written(value: Number) -> str:
    if _is_whole(value):
        return str(int(value))
    if isinstance(value, Fraction):
        with suppress(Inexact):
            exactly = Context(MAX_EXACT_DIGITS, traps=[Inexact])
            return f"{exactly.divide(value.numerator, value.denominator):g}"
    return f"{float(value):.15g}"


def _exact(number: Number) -> Fraction | float:
    return Fraction(number) if isinstance(number, int) else number


def _bits(number: Number) -> int:
    if isinstance(number, float):
        return 0
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _is_whole(number: Number) -> bool:
    if isinstance(number, float):
        return number.is_integer() and abs(number) < 1e15
    return number.denominator == 1
