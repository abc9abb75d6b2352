"""Says how to put a mistyped command right."""

import sys

from cyclopts import CycloptsError, UnknownOptionError, UnusedCliTokensError

from stepfleet_cli.terminal import printable


def require_utf8(arguments: list[str]) -> None:
    for number, argument in enumerate(arguments, 1):
        try:
            argument.encode()
        except UnicodeError:
            fix = "Convert it first, for example with `iconv -f latin1 -t utf-8`."
            sys.exit(f"error: Argument {number} has bytes that are not UTF-8. {fix}")


def explain(error: CycloptsError) -> str:
    command = list(error.command_chain or ())
    reason, fix = str(error), f"See `{' '.join(['stepfleet', *command])} --help`."
    if isinstance(error, UnusedCliTokensError):
        reason = f"Too many arguments: {' '.join(error.unused_tokens or ())}."
        if command == ["run"]:
            fix = 'Put the whole text in quotes: stepfleet run AGENT "two words"'
    elif isinstance(error, UnknownOptionError) and command == ["run"]:
        fix = 'If it is the text, put -- before it: stepfleet run AGENT -- "-text"'
    return printable(f"error: {reason}\n{fix}")
