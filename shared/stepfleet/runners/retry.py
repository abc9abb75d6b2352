"""Decides which of an ended run's results a retry may use again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.engine.earlier import EARLIER, Earlier, effect_key
from stepfleet.engine.records import STARTED, Record, read_event_data, read_records
from stepfleet.errors import RefusedError, suggest
from stepfleet.governance.budget import carried_over
from stepfleet.runs import Run
from stepfleet.store.entries import History
from stepfleet.store.retries import Carried

_TAKEN_AFRESH = frozenset({"approval", "clock", "dispatch", "inbox", "output", "review"})
"""Kinds of step whose results belong to one run, or to the code as it was."""

JobResults = Mapping[str, dict[str, Any]]
"""By the path of the job's call."""


def plan_retry(run: Run, history: History, jobs: JobResults, redo: Sequence[str]) -> Carried:
    """`redo` has the paths of the unknown outcomes to call again."""
    events = read_event_data(history.events)
    records = read_records(history.steps, events)
    earlier = Earlier.of(records) or Earlier(run.id)
    own = {
        path: r for path, r in records.items() if r.kind != "note" and not path.endswith(STARTED)
    }

    unknown = {outcome.path: outcome.tool for outcome in run.unknown_outcomes}
    for path in redo:
        if path not in unknown:
            reason = f"redo: no call at {path[:200]!r} has an unknown outcome."
            raise RefusedError(422, "invalid_request", f"{reason} {suggest(path, unknown)}")
    unknown = {path: tool for path, tool in unknown.items() if path not in redo}

    # A call that did not wait has only a notice as its result, however its job went.
    failed_jobs = {path for path, result in jobs.items() if result["error"]}
    failed = (_failures(own) | failed_jobs) - unknown.keys()
    a_branch_failed = any(
        type == "composition.branch_complete" and data["status"] == "failed"
        for (type, _), data in events.items()
    )
    if run.status == "succeeded" and not (failed or a_branch_failed):
        reason = "This run has no failed step. To call an unknown outcome again, name it in redo."
        raise RefusedError(409, "nothing_to_retry", reason)

    kept = {p: r for p, r in own.items() if p not in failed and r.kind not in _TAKEN_AFRESH}
    kept |= _untaken_results(own, jobs)
    return Carried(
        note=encode({"path": EARLIER, "kind": "note", "value": _add(earlier, kept, records, redo)}),
        unknown_outcomes=unknown,
        inbox=next((record.value for record in own.values() if record.kind == "inbox"), []),
        spending=carried_over(decode(history.progress or b"{}").get("spending", {})),
    )


def _untaken_results(steps: dict[str, Record], jobs: JobResults) -> dict[str, Record]:
    """Of jobs that worked, but whose calls were stopped. A retry takes them at the dispatch."""
    found = {}
    for path, record in steps.items():
        call = path.removesuffix("/dispatch")
        if record.kind == "dispatch" and not record.error and call not in steps:
            result = jobs.get(call) or record.value.get("result")
            if result and not result["error"]:
                found[path] = replace(record, value={**record.value, "result": result})
    return found


def _add(
    earlier: Earlier, kept: dict[str, Record], records: dict[str, Record], redo: Sequence[str]
) -> Earlier:
    """The run's results, on top of those that it was itself given and did not come to use."""
    were_effects = {path for paths in earlier.effects.values() for path in paths}
    steps = {p: r for p, r in earlier.steps.items() if p not in were_effects and p not in redo}
    effects: dict[str, list[str]] = {}
    for path, record in kept.items():
        steps[path] = record
        dispatched = record.kind == "dispatch" or f"{path}/dispatch" in records
        if path + STARTED in records or dispatched or record.reused in were_effects:
            effects.setdefault(effect_key(path, record), []).append(path)
    for key, paths in earlier.effects.items():
        for path in paths:
            if path in earlier.steps and path not in redo:
                spare = f"{path}#{len(steps)}" if path in steps else path
                steps[spare] = earlier.steps[path]
                effects.setdefault(key, []).append(spare)
    return Earlier(earlier.origin, steps, effects, list(redo))


def _failures(steps: dict[str, Record]) -> set[str]:
    """A model's answer, with its attempts, waits and repairs, stands or falls as a whole."""
    answered: dict[str, bool] = {}
    for record in steps.values():
        if record.given and (record.kind == "model" or record.given in answered):
            so_far = record.kind == "model" or answered[record.given]
            answered[record.given] = so_far and not _has_failed(record)
    return {p for p, r in steps.items() if not answered.get(r.given, not _has_failed(r))}


def _has_failed(record: Record) -> bool:
    value: Any = record.value
    return bool(
        record.error
        # A guardrail would block it again, perhaps after the tool had had its effect again.
        or (record.kind == "tool" and value["error"] not in (None, "guardrail_blocked"))
        or (record.kind == "model" and value["stop_reason"] != "end")
        or (record.kind == "output" and "problem" in value)
    )
