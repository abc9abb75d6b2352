"""Whether this process is getting anywhere. Other threads read it, so a blocked loop shows."""

import asyncio
import math
import time

from stepfleet.telemetry import metrics

TICK_SECONDS = 0.25

_last_turns: dict[str, float] = {}
_rounds_due: dict[str, float] = {}


def watch_loop(name: str) -> None:
    """Measures the running loop's lag from now on."""
    loop = asyncio.get_running_loop()

    def tick(due: float) -> None:
        _last_turns[name] = now = time.monotonic()
        metrics.loop_lag(name).observe(max(now - due, 0))
        loop.call_later(TICK_SECONDS, tick, now + TICK_SECONDS)

    tick(time.monotonic())
    metrics.loop_silence(name).set_function(lambda: time.monotonic() - _last_turns[name])


def expect(round: str) -> None:
    """The process is not ready until it has completed this."""
    _rounds_due[round] = -math.inf


def completed(round: str, good_for_seconds: float) -> None:
    _rounds_due[round] = time.monotonic() + good_for_seconds


def blocked_loops(stall_seconds: float) -> list[str]:
    since = time.monotonic() - TICK_SECONDS - stall_seconds
    return [name for name, turned in list(_last_turns.items()) if turned < since]


def overdue_rounds() -> list[str]:
    return [round for round, due in list(_rounds_due.items()) if due < time.monotonic()]
