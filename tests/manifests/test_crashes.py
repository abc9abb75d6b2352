"""Every pattern, from a manifest, with its worker killed midway."""

from collections import Counter

from tests.support.fleet import manifest
from tests.support.waiting import until

TEAM = {"sub_agents": ["left", "right"]}
LOOKUP = {"tools": ["lookup"]}
PATTERNS = {
    "react": (LOOKUP, "read found HOLD"),
    "deep": ({}, '"title":"HOLD"'),
    "router": (TEAM, "right says"),
    "parallel": ({**TEAM, "aggregator_prompt": "Together"}, "together says"),
    "groupchat": ({**TEAM, "max_turns": 3}, "left says"),
    "reflect": (LOOKUP, "second try"),
    "plan_execute": (LOOKUP, "the says"),
    "reflection": (
        {"reflection": {"proposer_prompt": "Proposer", "critic_prompt": "Critic HOLD"}},
        "proposer says",
    ),
    "tot": (
        {"tot": {"thought_prompt": "Thinker", "depth": 2, "branching_factor": 2, "score": "slow"}},
        "thinker says",
    ),
    "map_reduce": (
        {"map_reduce": {"map_prompt": "Map", "split": "words", "reduce_prompt": "Reducer HOLD"}},
        "reducer says",
    ),
    "self_consistency": (
        {
            "system_prompt": {"inline": "Voter"},
            "self_consistency": {"samples": 2, "extract": "slow"},
        },
        "10",
    ),
    "debate": (
        {
            "debate": {
                "proposer_prompt": "Pro",
                "critic_prompt": "Con",
                "judge_prompt": "Judge HOLD",
            }
        },
        "judge says",
    ),
    "swarm": ({**TEAM, "swarm": {"route": "relay"}}, "right says"),
    "relay": ({**TEAM, "pattern_options": {"laps": 2}}, "right says"),
}


def test_every_pattern_outlives_its_worker_unless_it_is_transient(make_fleet):
    agents = [manifest(name, pattern=name, **spec) for name, (spec, _) in PATTERNS.items()]
    agents += [
        manifest("left", system_prompt={"inline": "Left"}, execution={"mode": "transient"}),
        manifest("right", system_prompt={"inline": "Right HOLD"}),
        manifest("transient", **LOOKUP, execution={"mode": "transient"}),
    ]
    fleet = make_fleet(app="declared", manifests=agents, default_model="actor", lease_seconds=4)
    fleet.start()
    runs = {name: fleet.submit("two words", name) for name in [*PATTERNS, "transient"]}

    def answers(run_id):
        return [e["path"] for e in fleet.events(run_id) if e["type"] == "stream.llm_end"]

    # Two of the patterns hold in two branches at once.
    until(lambda: len(fleet.ledger(role="holding")) == len(runs) + 2, what="every run to hold")
    before = until(lambda: all(found := [answers(id) for id in runs.values()]) and found)
    until(lambda: "left/turn-1/model" in answers(runs["parallel"]))
    until(lambda: fleet.with_store(lambda store: has_left_behind(store, runs["parallel"])))
    fleet.workers[0].kill()
    fleet.open_gate("midway")
    fleet.add_worker()

    assert fleet.result(runs.pop("transient"))["error"]["code"] == "interrupted"
    for (name, run_id), recorded in zip(runs.items(), before, strict=False):
        run = fleet.result(run_id)
        assert run["status"] == "succeeded" and PATTERNS[name][1] in str(run["output"]), run
        events = fleet.events(run_id)
        assert "run.resumed" in [event["type"] for event in events], name
        assert set(Counter(answers(run_id)).values()) == {1}, name
        assert not [e for e in events if e["type"] == "stream.reset" and e["path"] in recorded]
    assert len(fleet.ledger(tool="lookup")) == 5  # once a run or subtask


async def has_left_behind(store, run_id):
    """Whether the transient sub-agent's ending is in the log."""
    entries = await store.execute("XRANGE", store.key("acme", "run", run_id, "log"), "-", "+")
    return b"left/#transient-end" in repr(entries).encode()
