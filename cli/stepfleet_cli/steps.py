"""What a run's events say about its steps."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from stepfleet.events import LAST_EVENTS, Event
from stepfleet_cli.terminal import one_line

State = Literal["running", "waiting", "done", "failed", "replaced", "stopped"]

TAIL_CHARS = 200


@dataclass
class Step:
    name: str
    state: State | None = None
    """None for a part of a path that only holds other steps."""
    title: str = ""
    detail: str = ""
    started: datetime | None = None
    ended: datetime | None = None
    branches: int = 0
    branches_ended: Counter[State] = field(default_factory=Counter)
    children: dict[str, Step] = field(default_factory=dict)

    def begin(self, event: Event, title: str) -> None:
        self.state, self.title, self.started = "running", one_line(title), event.time

    def end(self, event: Event, state: State, detail: str = "") -> None:
        self.state, self.detail, self.ended = state, one_line(detail), event.time


class Steps:
    def __init__(self) -> None:
        self.root = Step("")

    def take(self, event: Event) -> str | None:
        """Returns the line that tells of the event in a log, if it is worth one."""
        told = self._apply(event)
        if told is None or event.type == "run.queued":
            return told
        return f"  {one_line(event.path)}: {told}" if event.path else f"  {told}"

    def _apply(self, event: Event) -> str | None:
        data, path, root = event.data, event.path, self.root
        match event.type:
            case "run.queued":
                root.name, root.state, root.started = event.run_id, "waiting", event.time
                root.title, root.detail = one_line(data.get("agent", "")), "waiting for its turn"
                return event.run_id
            case "run.started" | "run.resumed":
                root.state, root.detail = "running", ""
                return "resumed from the log" if event.type == "run.resumed" else None
            case "run.waiting":
                root.state, root.detail = "waiting", waiting_for(data["waiting_on"])
                return root.detail
            case "stream.llm_start":
                self._at(path).begin(event, data["model"])
                return f"asking {one_line(data['model'])}"
            case "stream.token":
                step = self._at(path)
                step.detail = (step.detail + data["text"])[-TAIL_CHARS:]
            case "stream.reset":
                self._at(path).detail = ""
            case "stream.llm_end":
                self._at(path).end(event, "done", data.get("text") or "")
            case "model.retry":
                error = data["error"]
                self._at(error["path"] or path).end(event, "replaced", error["message"])
                return f"trying again. {one_line(error['message'])}"
            case "stream.tool_start":
                (step := self._at(path)).begin(event, f"{data['tool']} {data['arguments']}")
                return step.title
            case "stream.tool_end":
                state: State = "failed" if data["error"] else "done"
                (step := self._at(path)).end(event, state, f"→ {data['content']}")
                return step.detail
            case "job.dispatched":
                return self._hold(path, "sent to a consumer")
            case "approval.requested":
                return self._hold(path, f"stepfleet approvals approve {data['approval_id']}")
            case "approval.decided" | "approval.expired":
                step = self._nearest(path)
                step.state, step.detail = "running", one_line(data.get("status", "expired"))
                return step.detail
            case "composition.enter" if path:
                self._at(path).begin(event, data["kind"])
            case "composition.fork_start":
                (self._at(path) if path else root).branches = data["branches"]
            case "composition.exit" | "composition.branch_complete" if path:
                state = "failed" if data["status"] == "failed" else "done"
                reason = data.get("error", {}).get("message", "")
                self._at(path).end(event, state, reason)
                if event.type == "composition.branch_complete":
                    self._nearest(path.rpartition("/")[0]).branches_ended[state] += 1
                return f"failed. {one_line(reason)}" if reason else None
            case "model.switch":
                _stop(self._at(path.rpartition("/")[0]), event, "replaced")
                return one_line(f"from {data['from']} to {data['to']}: {data['reason']}", 200)
            case kind if kind.startswith("governance."):
                words = " ".join(f"{name}={value}" for name, value in data.items())
                return one_line(f"{kind.partition('.')[2].replace('_', ' ')} {words}", 200)
            case kind if kind in LAST_EVENTS:
                _stop(root, event)
                root.end(event, "done" if kind == "run.succeeded" else "failed")
        return None

    def _at(self, path: str) -> Step:
        step = self.root
        for name in path.split("/") if path else ["model"]:
            step = step.children.setdefault(name, Step(name))
        return step

    def _nearest(self, path: str) -> Step:
        step = self.root
        for name in path.split("/"):
            if name not in step.children:
                break
            step = step.children[name]
        return step

    def _hold(self, path: str, reason: str) -> str:
        step = self._nearest(path)
        step.state, step.detail = "waiting", one_line(reason)
        return step.detail


def waiting_for(waiting_on: list[dict[str, Any]]) -> str:
    kinds = sorted({str(item.get("type", "signal")) for item in waiting_on})
    return one_line(f"waiting for: {', '.join(kinds) or 'a timer'}")


def _stop(step: Step, event: Event, state: State = "stopped") -> None:
    if step.state in ("running", "waiting"):
        step.end(event, state)
    for child in step.children.values():
        _stop(child, event, state)
