"""The listeners behind `runner.enable`."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from stepfleet.events import LAST_EVENTS, Event, Listener, Unsubscribe
from stepfleet.usage import Usage

_STATUS = {
    "stream.llm_start": "Asking {model}",
    "stream.tool_start": "Calling {tool}",
    "agent.handoff": "Handing over to {to}",
    "composition.iteration_start": "Round {iteration}",
    "composition.branch_complete": "Finished {branch}",
    "run.succeeded": "Done",
    "run.failed": "Failed",
    "run.cancelled": "Cancelled",
}


def _print(line: Any) -> None:
    print(line, file=sys.stderr, flush=True)


class StockListeners:
    """Each method returns the function that turns its listener off."""

    def __init__(self, on: Callable[[str, Listener], Unsubscribe]) -> None:
        self._on = on

    def logging(
        self, logger: logging.Logger | None = None, level: int = logging.INFO
    ) -> Unsubscribe:
        """One line for each event but tokens. It leaves out the data, which may be private."""
        log = (logger or logging.getLogger("stepfleet.events")).log

        def write(event: Event) -> None:
            if event.type != "stream.token":
                log(level, "%s %s %s", event.run_id, event.type, event.path)

        return self._on("*", write)

    def cost(self, report: Callable[[Usage], Any] = _print) -> Unsubscribe:
        """Reports what each run spent, when it ends."""

        def tell(event: Event) -> Any:
            return report(Usage(**event.data["usage"])) if event.type in LAST_EVENTS else None

        return self._on("run.*", tell)

    def status(self, show: Callable[[str], Any] = _print) -> Unsubscribe:
        """A short line whenever the run turns to something else."""

        def tell(event: Event) -> Any:
            if event.type not in _STATUS:
                return None
            line = _STATUS[event.type].format_map(event.data)
            line = f"{line} ({event.path})" if event.path else line
            # A model chooses the name of the tool that it calls.
            return show("".join(filter(str.isprintable, line)))

        return self._on("*", tell)
