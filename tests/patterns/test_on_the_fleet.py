import json

import pytest

from tests.apps.patterns import EXAMPLES
from tests.support.fleet import Fleet
from tests.support.waiting import until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), app="patterns") as fleet:
        yield fleet.start()


def comparable(events):
    """Branches interleave freely, so the order is compared within each path."""
    by_path = {}
    for type, path, data in events:
        data = {name: value for name, value in data.items() if name not in ("call_id", "agent")}
        calls = [call | {"id": ""} for call in data.get("tool_calls", ())]
        by_path.setdefault(path, []).append((type, data | {"tool_calls": calls}))
    return by_path


@pytest.mark.parametrize("name", EXAMPLES)
async def test_a_script_and_the_fleet_give_the_same_output_and_events(fleet, name):
    runner, input = EXAMPLES[name]
    here = [(event.type, event.path, event.data) async for event in runner.stream(input)]
    run = fleet.run(input, name)
    there = [(event["type"], event["path"], event["data"]) for event in fleet.events(run["id"])]
    assert (run["status"], run["output"]) == ("succeeded", here[-1][2]["output"])
    assert comparable(there) == comparable(json.loads(json.dumps(here)))


def test_listeners_fire_in_the_worker(fleet):
    run = fleet.run("hello", "watched")
    assert run["status"] == "succeeded"
    until(lambda: fleet.ledger(run_id=run["id"], type="run.succeeded"), what="the last event")
    heard = [(entry["id"], entry["type"]) for entry in fleet.ledger(by="outer", run_id=run["id"])]
    assert heard == [(event["id"], event["type"]) for event in fleet.events(run["id"])][1:]
    assert [e["path"] for e in fleet.ledger(by="inner", run_id=run["id"])] == ["second/model"]
