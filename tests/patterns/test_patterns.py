import asyncio
import json
from itertools import count

import pytest

from stepfleet import (
    Agent,
    Failure,
    LLMCall,
    Message,
    RunFailedError,
    debate,
    map_reduce,
    mock,
    reflection,
    self_consistency,
    swarm,
    tot,
)

M = mock()
OPTIONS = {
    reflection: {"model": M, "proposer_prompt": "propose", "critic_prompt": "criticise"},
    tot: {"model": M, "thought_prompt": "think", "depth": 2, "branching_factor": 2, "score": len},
    map_reduce: {"model": M, "map_prompt": "map", "split": str.split, "reduce": "reduce"},
    self_consistency: {"model": M, "system_prompt": "solve", "samples": 3},
    debate: {"model": M, "proposer_prompt": "for", "critic_prompt": "con", "judge_prompt": "judge"},
    swarm: {"agents": {"a": str.upper, "b": str.lower}, "route": lambda message: None},
}


def make(pattern, **options):
    return pattern(**OPTIONS[pattern] | options)


def sent(model, system=None):
    return [r.messages[-1].content for r in model.requests if system in (None, r.system)]


def numbering():
    numbers = count(1)

    async def respond(request):
        return f"{request.system}-{next(numbers)}"

    return mock(respond=respond)


async def test_a_revision_sees_task_draft_and_critique_and_the_last_proposal_is_returned():
    proposer = mock(replies=["draft one", "draft two", "draft three"])
    critic = mock(replies=["too long", "too short", "still dull"])
    result = await make(reflection, model=proposer, critic_model=critic).run("the task")
    assert result.output == "draft three"
    assert sent(proposer)[0] == "the task"
    assert all(part in sent(proposer)[2] for part in ("the task", "draft two", "too short"))
    assert all(part in sent(critic)[1] for part in ("the task", "draft two"))
    assert "draft one" not in sent(proposer)[2]


@pytest.mark.parametrize(
    ("critique", "stops"),
    [
        ("DONE", True),
        ("Reads well. **DONE**.", True),
        ("I could not find a flaw, so: DONE", True),
        ("DONE: no flaws found", True),
        ("NOT DONE", False),
        ("**DONE**: no", False),
        ("DONE? No. Fix the intro.", False),
        ("No DONE yet", False),
        ("I will say DONE when you fix the intro.", False),
        ("<think>With no flaws, say DONE.</think>The intro is wrong.", False),
        ("ABANDONED", False),
        ("It isn't DONE", False),
        ("**Not** yet DONE.", False),
        ("NOT_DONE", False),
        ("Well done on the intro, but the rest is wrong.", False),
    ],
)
async def test_only_a_plain_marker_stops_reflection(critique, stops):
    runner = make(
        reflection, model=mock(replies=["1", "2", "3"]), critic_model=mock(reply=critique)
    )
    assert (await runner.run("task")).output == ("1" if stops else "3")


async def test_each_survivor_is_expanded_alone_with_the_question_and_its_path():
    model = mock(replies=["t1", "t9", "t5", "t2", "t3", "t4", "t6", "t8", "t7"])
    options = {"branching_factor": 3, "beam_width": 2, "score": lambda thought: int(thought[1])}
    assert (await make(tot, model=model, **options).run("why?")).output == "t8"
    second_level = sent(model)[3:]
    assert [("t9" in text, "t5" in text) for text in second_level] == (
        [(True, False)] * 3 + [(False, True)] * 3
    )
    assert all("why?" in text and "t1" not in text for text in second_level)


@pytest.mark.parametrize("value", [None, "high", float("nan")])
async def test_a_score_must_be_a_number(value):
    with pytest.raises(RunFailedError, match=r"not a number.*iteration-1/thought-\d/score"):
        await make(tot, score=lambda thought: value).run("why?")


async def test_shards_keep_their_order_and_empty_ones_cost_nothing():
    async def slower_first(request):
        await asyncio.sleep(0.02 / int(request.messages[0].content))
        return request.messages[0].content * 2

    model = mock(respond=slower_first)
    runner = make(map_reduce, model=model, split=lambda text: text.split(","), reduce=dict)
    output = (await runner.run("1,,2, ,3")).output
    assert list(output.items()) == [("shard-0", "11"), ("shard-2", "22"), ("shard-4", "33")]
    assert sent(model) == ["1", "2", "3"]


async def test_the_annotations_of_split_may_name_types_that_are_undefined_at_runtime():
    def split_words(text: Document) -> list[Shard]:  # noqa: F821
        return text.split()

    await make(map_reduce, model=(model := mock()), split=split_words).run("a b")
    assert sent(model, "map") == ["a", "b"]


async def test_too_many_shards_fail_before_any_is_paid_for_and_too_few_are_not_padded():
    model = mock()
    runner = make(map_reduce, model=model, shard_count=3)
    with pytest.raises(RunFailedError, match="made 4 shards") as failed:
        await runner.run("a b c d")
    assert (failed.value.path, model.requests) == ("split", [])
    await runner.run("a b")
    assert sent(model, "map") == ["a", "b"]


async def test_a_model_reducer_goes_by_levels_and_drops_nothing():
    async def keep_the_words(request):
        return " ".join(w for w in request.messages[0].content.split() if not w.startswith("<"))

    model, words = mock(respond=keep_the_words), " ".join(f"w{n}" for n in range(60))
    assert (await make(map_reduce, model=model, reduce_chars=400).run(words)).output == words
    assert len(sent(model, "reduce")) > 2
    assert max(map(len, sent(model, "reduce"))) <= 400


async def test_results_that_never_fit_are_still_reduced_in_pairs():
    model = numbering()
    await make(map_reduce, model=model, reduce_chars=1).run("a b c d")
    assert len(sent(model, "reduce")) == 3


async def test_collected_failures_reach_the_reducer():
    options = {"map_prompt": None, "mapper": int, "on_error": "collect"}
    kinds = make(map_reduce, **options, reduce=lambda r: [type(v) is Failure for v in r.values()])
    assert (await kinds.run("1 x 3")).output == [False, True, False]
    assert "invalid literal" in (await make(map_reduce, **options).run("1 x")).output
    with pytest.raises(RunFailedError, match="invalid literal"):
        await make(map_reduce, **options).run("x y")


@pytest.mark.parametrize(
    ("options", "code"), [({}, "empty_input"), ({"split": str.strip}, "invalid_result")]
)
async def test_a_split_that_gives_no_shards_is_explained(options, code):
    with pytest.raises(RunFailedError) as failed:
        await make(map_reduce, **options).run(" ")
    assert failed.value.code == code


@pytest.mark.parametrize(
    ("answers", "winner"), [("abb", "b"), ("baab", "b"), ("cba", "c"), ("--a", "a")]
)
async def test_the_commonest_vote_wins_and_ties_go_to_the_earliest_sample(answers, winner):
    samples = enumerate(answers)

    async def earliest_is_slowest(request):
        index, answer = next(samples)
        await asyncio.sleep(0.005 * (len(answers) - index))
        return answer

    model = mock(respond=earliest_is_slowest)
    options = {"samples": len(answers), "extract": lambda text: text.strip("-") or None}
    assert (await make(self_consistency, model=model, **options).run("?")).output == winner
    assert {request.temperature for request in model.requests} == {0.7}


@pytest.mark.parametrize(
    ("answers", "options", "winner"),
    [
        (
            ['{"a":9}', '{"a":1,"b":[2]}', '{"b":[2],"a":1}'],
            {"extract": json.loads},
            {"a": 1, "b": [2]},
        ),
        (["5", "1", "1.0"], {"extract": json.loads}, 1),
        (["<think>a</think>5", "<think>b</think>\n1", "<think>c</think>1"], {}, "1"),
    ],
)
async def test_equal_votes_are_counted_together(answers, options, winner):
    runner = make(self_consistency, model=mock(replies=answers), **options)
    assert (await runner.run("?")).output == winner


async def test_all_debaters_see_the_question_and_the_judge_reads_everything():
    model = numbering()
    assert (await make(debate, model=model, rounds=2).run("merge it?")).output == "judge-5"
    assert all("merge it?" in text for text in sent(model))
    said = [line for line in sent(model, "judge")[0].splitlines() if line[-1:].isdigit()]
    assert said == ["for-1", "con-2", "for-3", "con-4"]


@pytest.mark.parametrize(("last", "halt"), [(None, "none"), ("done", "done"), ("x", "unknown_id")])
async def test_a_swarm_says_why_it_halted_and_specialists_see_the_request(last, halt):
    model = numbering()
    routes = {"refund me": "triage", "triage-1": "billing", "billing-2": last}
    agents = {name: Agent(model=model, system=name) for name in ("triage", "billing")}
    events = [e async for e in swarm(agents=agents, route=routes.get).stream("refund me")]
    assert events[-1].data["output"] == "billing-2"
    assert [e.data for e in events if e.type == "composition.route_decided"][-1]["halt"] == halt
    assert [e.data for e in events if e.type == "agent.handoff"] == [
        {"from": None, "to": "triage"},
        {"from": "triage", "to": "billing"},
    ]
    assert all(part in sent(model, "billing")[0] for part in ("refund me", "triage-1"))


async def test_a_swarm_stops_at_max_handoffs():
    agents = dict.fromkeys("ab", LLMCall(model=numbering()))
    runner = swarm(agents=agents, route=lambda message: "a", max_handoffs=3)
    *_, left, ended = [event async for event in runner.stream("go")]
    assert (left.data["reason"], ended.data["output"]) == ("times", "-3")


@pytest.mark.parametrize("pattern", OPTIONS)
async def test_a_conversation_is_kept_in_front_of_the_request(pattern):
    earlier = [Message("user", "I am Ada."), Message("assistant", "Hello.")]
    model = mock()
    options = {"model": model}
    if pattern is swarm:
        agents = dict.fromkeys("ab", Agent(model=model))
        options = {"agents": agents, "route": lambda text: text.strip() and "a", "max_handoffs": 2}
    await make(pattern, **options).run([*earlier, Message("user", "Greet me")])
    requests = [request.messages for request in model.requests if request.system != "map"]
    assert requests
    for *before, last in requests:
        assert (before, last.role) == (earlier, "user")
        assert "Greet" in last.content
    assert sent(model, "map") in ([], ["Greet", "me"])


@pytest.mark.parametrize(
    ("pattern", "option", "value"),
    [
        (reflection, "max_iterations", 0),
        (reflection, "until_critique_contains", ""),
        (reflection, "critic_model", 3),
        (reflection, "critic_prompt", None),
        (tot, "depth", 0),
        (tot, "branching_factor", 1),
        (tot, "beam_width", 0),
        (tot, "score", 1),
        (map_reduce, "shard_count", 1),
        (map_reduce, "split", lambda text, n: []),
        (map_reduce, "mapper", len),
        (map_reduce, "model", None),
        (map_reduce, "reduce", None),
        (map_reduce, "concurrency", 0),
        (map_reduce, "on_error", "ignore"),
        (map_reduce, "reduce_chars", 0),
        (self_consistency, "samples", 1),
        (self_consistency, "extract", "ANSWER"),
        (self_consistency, "temperature", -1),
        (debate, "rounds", 0),
        (debate, "judge_prompt", ""),
        (swarm, "agents", {"a": len}),
        (swarm, "agents", {"a": len, "done": len}),
        (swarm, "route", "a"),
        (swarm, "max_handoffs", 1.5),
    ],
)
def test_a_wrong_option_is_named_at_construction(pattern, option, value):
    with pytest.raises(ValueError, match=option):
        make(pattern, **{option: value})
