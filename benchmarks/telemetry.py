"""The CPU time that metrics add to one model step, measured in one process."""

import time
from timeit import repeat

from stepfleet.engine.observer import DoneStep
from stepfleet.engine.records import Record
from stepfleet.identity import LOCAL
from stepfleet.ids import new_id
from stepfleet.store.entries import Commit, History
from stepfleet.store.leases import Claim
from stepfleet.telemetry.runs import RunObserver

STEPS = 20_000
REPLY = {"input_tokens": 900, "output_tokens": 40, "cost_usd": 0.002, "stop_reason": "end"}


def main() -> None:
    claim = Claim("", 1, new_id("run"), "agent", "", False, LOCAL, "", False, None)
    observer, record = RunObserver(claim, History()), Record("model", value=REPLY)
    commit = Commit(first_event_id=1)

    def step() -> None:
        observer.step_began("turn-1/model")
        times = time.time_ns(), time.time_ns()
        observer.step_done(DoneStep("turn-1/model", record, "test/model", *times, commit))
        observer.stored(commit)

    best = min(repeat(step, timer=time.process_time, number=STEPS, repeat=5))
    print(f"{best / STEPS * 1e6:.1f} µs a model step, with tracing off")


if __name__ == "__main__":
    main()
