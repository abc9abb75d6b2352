"""How the engine tells metrics and traces of new work. A replayed step is never told."""

from dataclasses import dataclass

from stepfleet.engine.records import Record
from stepfleet.store.entries import Commit


@dataclass(slots=True)
class DoneStep:
    path: str
    record: Record
    subject: str
    """The model or the tool, as the agent declares it."""
    began_ns: int
    ended_ns: int
    commit: Commit
    """The one that will store it."""


class Observer:
    """This one, which a script has, takes no notice."""

    def step_began(self, path: str) -> None:
        """Called in the task that performs the step."""

    def step_done(self, step: DoneStep) -> None: ...

    def stored(self, commit: Commit) -> None:
        """Called with a refused commit too, which has no `first_event_id`."""

    def traceparent(self, path: str) -> str:
        """Names the step's span to another process. Empty if the run is not traced."""
        return ""
