"""What a retry has from the run that it repeats."""

from dataclasses import dataclass, field

from stepfleet.engine.records import Record

EARLIER = "#earlier"
"""The path of the note that a retry's log begins with."""


@dataclass(slots=True)
class Earlier:
    origin: str
    """The first run in the line of retries. Idempotency keys and call ids come from its id."""
    steps: dict[str, Record] = field(default_factory=dict)
    """The results that may be used again, by path."""
    effects: dict[str, list[str]] = field(default_factory=dict)
    """The paths of the steps that must not run twice, by `effect_key`."""
    named: list[str] = field(default_factory=list)
    """The calls with an unknown outcome that the caller wants made again."""

    @staticmethod
    def of(records: dict[str, Record]) -> Earlier | None:
        """Takes it out of a retry's records, less what the retry has used so far."""
        if not (note := records.pop(EARLIER, None)):
            return None
        used = {record.reused for record in records.values()}
        steps = {p: Record(**step) for p, step in note.value["steps"].items() if p not in used}
        return Earlier(**{**note.value, "steps": steps})

    def find(self, path: str, step: Record, after_change: bool) -> str | None:
        """The path of the result that serves for `step`, if there is one.

        A step that does not say what it depends on is taken to depend on all that led to it.
        """
        old = self.steps.get(path)
        same = old and (old.kind, old.signature, old.given) == (
            step.kind,
            step.signature,
            step.given,
        )
        if same and (step.given or not after_change):
            return path
        moved = self.effects.get(effect_key(path, step), ())
        return next((other for other in moved if other in self.steps), None)


def effect_key(path: str, step: Record) -> str:
    """An agent that is asked anew may make the same call on another turn. It is one effect."""
    agent = path.removesuffix("/dispatch").split("/")[:-2]
    return "/".join([*agent, step.kind, step.signature])
