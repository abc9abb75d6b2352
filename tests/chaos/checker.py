"""Holds what callers and the ledger saw against the promise. It uses none of the product's code."""

from collections import Counter, defaultdict

from tests.chaos.ledger import RECEIPT

STEPS = {
    "tools": ["plan", "lookup", "pay", "desk"],
    "jobs": ["plan", "crawl", "ship", "desk"],
    "thread": ["plan", "lookup", "desk"],
    "approval": ["plan", "lookup", "refund", "desk"],
    "pipeline": ["draft", "left", "right", "plan", "pay", "desk"],
    "map_reduce": ["map-0", "map-1", "map-2", "reduce"],
    "debate": ["pro", "con", "judge"],
}
UNSAFE = ("pay", "ship", "refund")
UNKNOWN, DENIED = "outcome_unknown", "approval_denied"
MAY_RECUR = ("stream.token", "stream.reset", "run.resumed", "run.waiting")
WAKING_SECONDS = 5


def check_cases(cases, ledger, faults):
    """Yields a kind of violation and a description, for each one."""
    by_process = defaultdict(list)
    for fault in faults:
        by_process[fault.process].append(fault)
    for case in cases:
        for kind, text in _check_case(case, ledger, by_process):
            yield kind, f"{case.name} ({case.agent}, {case.run_id}): {text}"
    for text in ledger.refused:
        yield "wrong", text
    # Any one unknown outcome may be honest, but a fleet that always said so would do no work.
    unsafe = [serial for case in cases for step, _, serial in receipts_of(case) if step in UNSAFE]
    if unsafe.count(UNKNOWN) > len(unsafe) / 2:
        yield "unknown", f"{unsafe.count(UNKNOWN)} of {len(unsafe)} unsafe calls have no outcome."


def check_faults(faults):
    """A run whose faults met an idle fleet would prove nothing."""
    hits = sum(fault.hit > 0 for fault in faults)
    if hits < 0.75 * len(faults):
        yield "missed", f"Only {hits} of {len(faults)} faults hit work in flight."


def receipts_of(case):
    return RECEIPT.findall(str(case.events[-1]["data"].get("output"))) if case.ended else []


def _check_case(case, ledger, faults):
    yield from _check_repeats(case, ledger, faults)
    yield from _check_stream(case, ledger)
    if case.complaint:
        yield "wrong", case.complaint
    elif not case.ended:
        yield "lost", f"it never ended; its last event is {case.events[-1:]}"
    elif case.events[-1]["type"] != "run.succeeded":
        yield "wrong", f"it ended as {case.events[-1]}"
    else:
        yield from _check_answer(case, ledger)
        yield from _check_hooks(case, ledger.hooks[case.name])


def _check_answer(case, ledger):
    receipts, attempts = receipts_of(case), ledger.attempts[case.name]
    history = receipts_of(case.earlier[-1]) if case.earlier else []
    wanted = [(step, name) for step, name, _ in history]
    wanted += [(step, case.name) for step in STEPS[case.agent]]
    if [each[:2] for each in receipts] != wanted or receipts[: len(history)] != history:
        yield "wrong", f"its answer is made of {receipts}"
    for step, _, serial in receipts[len(history) :]:
        allowed = [attempt.serial for attempt in attempts[step]]
        if step == "refund" and case.decision == "denied":
            allowed = [DENIED]
        elif step in UNSAFE:
            allowed.append(UNKNOWN)
        if serial not in allowed:
            yield "wrong", f"{step} gave {serial}"
    for attempt in attempts["refund"]:
        if case.decision == "denied" or attempt.time < (case.decided_at or float("inf")):
            yield "wrong", "refund ran without approval"


def _check_repeats(case, ledger, faults):
    for step, attempts in ledger.attempts[case.name].items():
        used = ledger.used[case.name].get(step, {})
        if step in UNSAFE and len(attempts) > 1:
            yield "repeated", f"the unsafe tool {step} ran {len(attempts)} times"
        if len(used) > 1:
            yield "repeated", f"{step} had several results in use: {list(used)}"
        if len({attempt.key for attempt in attempts}) > 1:
            yield "repeated", f"{step} ran under several idempotency keys"
        if case.run_id and {attempt.run_id for attempt in attempts} - {"", case.run_id}:
            yield "repeated", "one submission made several runs"
        # An unknown outcome says nothing of whether, or when, the one attempt is made.
        recorded = [time for serial, time in used.items() if serial != UNKNOWN]
        late = [each for each in attempts if recorded and each.time > min(recorded)]
        for attempt in late:
            # A process that was held up may finish sending the one request that it had begun.
            woke = any(
                fault.began <= attempt.time <= fault.ended + WAKING_SECONDS
                for fault in faults[attempt.process]
                if fault.action in ("freeze", "partition")
            )
            if not woke or sum(each.process == attempt.process for each in late) > 1:
                yield "repeated", f"{step} ran on {attempt.process} after its result was recorded"


def _check_stream(case, ledger):
    ids = [event["id"] for event in case.events]
    if ids != list(range(1, len(ids) + 1)):
        yield "stream", f"the ids are {ids}"
    counts = Counter((event["type"], event["path"]) for event in case.events)
    for (type, path), count in counts.items():
        if count > 1 and type not in MAY_RECUR:
            yield "stream", f"{type} came {count} times at {path!r}"
    if not case.ended:
        return
    if case.stored_events != case.events:
        yield "stream", "the events that were streamed are not those that are stored"
    texts = defaultdict(str)
    for event in case.events:
        if event["type"] == "stream.token":
            texts[event["path"]] += event["data"]["text"]
        elif event["type"] == "stream.reset":
            texts.pop(event["path"], None)
    used = ledger.used[case.name]
    said = [
        attempt.text
        for step, attempts in ledger.attempts[case.name].items()
        for attempt in attempts
        if attempt.text and attempt.serial in used.get(step, ())
    ]
    if sorted(texts.values()) != sorted(said):
        yield "stream", f"the streamed texts are {dict(texts)}, but the model said {said}"


def _check_hooks(case, hooks):
    wanted = {"run.succeeded", *(["approval.requested"] if case.agent == "approval" else [])}
    if (taken := {hook.type for hook in hooks if hook.taken}) != wanted:
        yield "webhook", f"the deliveries were {sorted(taken)}"
    if len({(hook.type, hook.id) for hook in hooks}) > len({hook.type for hook in hooks}):
        yield "webhook", "an event was sent under several ids"
    ending = case.run_id, case.events[-1]["data"]["output"]
    for hook in hooks:
        if hook.type == "run.succeeded" and (hook.data["id"], hook.data["output"]) != ending:
            yield "webhook", f"it told of {hook.data}"
