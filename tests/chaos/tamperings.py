"""Ways to doctor the records of an approved refund, each with what the checker must then say."""

import math
import re
from dataclasses import replace

from tests.chaos.checker import UNKNOWN


def attempting_again(step, **changes):
    def tamper(case, ledger):
        attempts = ledger.attempts[case.name][step]
        attempts.append(replace(attempts[0], **changes))

    return tamper


def sending_again(**changes):
    def tamper(case, ledger):
        hooks = ledger.hooks[case.name]
        hooks.append(replace(next(h for h in hooks if h.type == "run.succeeded"), **changes))

    return tamper


def answering(pattern, replacement):
    def tamper(case, _):
        data = case.events[-1]["data"]
        data["output"] = re.sub(pattern, replacement, data["output"])

    return tamper


def refusing_every_hook(case, ledger):
    for hook in ledger.hooks[case.name]:
        hook.taken = False


def garbling_the_tokens(case, _):
    for event in case.events:
        if event["type"] == "stream.token":
            event["data"]["text"] += "!"


TAMPERINGS = [
    ("it never ended", lambda case, _: case.events.pop()),
    ("it ended as", lambda case, _: case.events[-1].update(type="run.failed")),
    ("404", lambda case, _: setattr(case, "complaint", "404")),
    ("wrong key", lambda _, ledger: setattr(ledger, "refused", ["wrong key"])),
    ("its answer is made of", answering(r"lookup@\S+", "")),
    ("lookup gave", lambda case, ledger: ledger.attempts[case.name]["lookup"].clear()),
    ("have no outcome", answering(r"(refund@\w+#)\w+", rf"\1{UNKNOWN}")),
    ("without approval", lambda case, _: setattr(case, "decided_at", math.inf)),
    ("the unsafe tool refund ran 2", attempting_again("refund")),
    ("after its result was recorded", attempting_again("plan", time=math.inf)),
    ("several idempotency keys", attempting_again("lookup", key="another")),
    ("several runs", attempting_again("lookup", run_id="another")),
    ("several results", lambda case, ledger: ledger.used[case.name]["plan"].update(other=math.inf)),
    ("the ids are", lambda case, _: case.events.pop(3)),
    ("came 2 times", lambda case, _: case.events.append(case.events[-1])),
    ("not those that are stored", lambda case, _: case.stored_events.pop()),
    ("but the model said", garbling_the_tokens),
    ("the deliveries were", refusing_every_hook),
    ("several ids", sending_again(id="another", taken=False)),
    ("it told of", sending_again(data={"id": "another", "output": ""})),
]
