import asyncio
import random
from functools import partial

import pytest

import stepfleet as sf
from stepfleet.codec import decode, digest, encode
from stepfleet.runners.retry import plan_retry
from stepfleet.runs import Run
from stepfleet.store.entries import Park
from tests.support.crashing import RUN, CrashingLog


class Nesting:
    """A random tree of runners. Each output depends on its input, and takes a random while."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.model = sf.mock(respond=self.respond)
        self.runner = sf.Sequence({"a": self.build(1), "b": self.build(0)})

    async def mix(self, value):
        for _ in range(self.rng.randrange(8)):
            await asyncio.sleep(0)
        if isinstance(value, dict):  # which of two failures comes first is a matter of timing
            value = {id: isinstance(out, sf.Failure) or out for id, out in value.items()}
        return digest(encode(value))[:8]

    async def flaky(self, value):
        if (mixed := await self.mix(value)) < "8":
            raise ValueError("unlucky")
        return mixed

    async def even(self, value):
        return int(await self.mix(value), 16) % 2 == 0

    async def respond(self, request):
        said = await self.mix([message.content for message in request.messages])
        if request.tools and len(request.messages) < 4:
            return [sf.tool_call("look", text=said + end) for end in "ab"]
        return said

    def build(self, depth, may_fail=False):
        rng, model = self.rng, self.model

        def parts(may_fail=may_fail):
            return {f"p{n}": self.build(depth + 1, may_fail) for n in range(rng.randint(2, 3))}

        async def look(text: str):
            return await self.mix(text)

        async def route(text):
            return "p0" if await self.even(text) else "p1"

        async def score(text):
            return int(text, 16)

        async def split(text):
            return [f"{text}{n}" for n in range(3)]

        tools = [sf.tool(look, idempotent=True)]
        leaves = [
            lambda: self.flaky if may_fail else self.mix,
            lambda: self.flaky if may_fail else sf.LLMCall(model=model),
            lambda: sf.Agent(model=model, tools=tools, system=lambda turn: str(turn.iteration)),
            lambda: sf.reflection(
                model=model, proposer_prompt="p", critic_prompt="c", max_iterations=2
            ),
            lambda: sf.debate(
                model=model, proposer_prompt="p", critic_prompt="c", judge_prompt="j"
            ),
            lambda: sf.self_consistency(model=model, system_prompt="s", samples=2),
            lambda: sf.tot(
                model=model, thought_prompt="t", depth=2, branching_factor=2, score=score
            ),
        ]
        width = rng.choice([1, 2, None])
        nests = [
            lambda: sf.Sequence(parts()),
            lambda: sf.Parallel(parts(), merge=self.mix, concurrency=width),
            lambda: sf.Parallel(parts(True), merge=self.mix, concurrency=width, on_error="collect"),
            lambda: sf.Conditional(
                [(id, self.even, part) for id, part in parts().items()], otherwise=self.mix
            ),
            lambda: sf.Loop(self.build(depth + 1, may_fail), times=2, until=self.even),
            lambda: sf.swarm(agents=parts(), route=route, max_handoffs=2),
            lambda: sf.map_reduce(
                split=split, mapper=self.build(depth + 1, may_fail), reduce=self.mix
            ),
        ]
        return rng.choice(leaves if depth == 3 or rng.random() < depth * 0.3 else nests)()


@pytest.mark.parametrize("seed", range(30))
async def test_any_nesting_gives_a_clean_runs_output_after_a_crash_at_every_commit(seed):
    runner = Nesting(seed).runner
    clean, log = await runner.run("start"), CrashingLog()
    end = await log.crash_at_every_commit(partial(runner.call, input="start"))
    assert (end.status, end.output) == ("succeeded", clean.output)
    steps = [step["path"] for step in map(decode, log.history.steps) if step["kind"] != "note"]
    assert len(steps) == len(set(steps)) > 1
    assert sum(event.type == "run.resumed" for event in log.events) > 1


@pytest.mark.parametrize("seed", range(30, 45))
async def test_a_retry_of_any_nesting_asks_no_model_again_however_often_it_crashes(seed):
    runner, first, second = Nesting(seed).runner, CrashingLog(), CrashingLog()
    expected = await first.attempt(partial(runner.call, input="start"))
    ended = Run(id=RUN.id, agent=RUN.agent, status="cancelled", created_at=0)
    second.history.steps.append(plan_retry(ended, first.history, {}, []).note)
    assert await second.crash_at_every_commit(partial(runner.call, input="start")) == expected
    answered = {event.path for event in first.events if event.type == "stream.llm_end"}
    assert not answered & {e.path for e in second.events if e.type == "stream.llm_start"}


async def test_a_retry_asks_again_where_the_prompt_was_edited_and_the_answer_matters():
    model, first, second = sf.mock(respond=lambda r: r.system[0]), CrashingLog(), CrashingLog()

    def flow(*prompts):
        calls = {f"s{n}": sf.LLMCall(model=model, system=text) for n, text in enumerate(prompts)}
        return partial(sf.Sequence(calls).call, input="start")

    await first.attempt(flow("a", "b", "c", "d", "e"))
    model.requests.clear()
    ended = Run(id=RUN.id, agent=RUN.agent, status="cancelled", created_at=0)
    second.history.steps.append(plan_retry(ended, first.history, {}, []).note)
    await second.attempt(flow("a", "x", "c", "d", "e"))
    assert [request.system for request in model.requests] == ["x", "c"]


async def wait_for_approval(ctx, input):
    await ctx.wait("approved")
    return input


class Changing:
    def __init__(self):
        self.calls = []
        self.gate = sf.Recipe(wait_for_approval)

    async def step(self, text):
        self.calls.append(text)
        return f"{text}."

    def sequence(self, ids):
        return sf.Sequence(dict.fromkeys(ids, self.step))

    def parallel(self, ids, **options):
        return sf.Parallel(dict.fromkeys(ids, self.step), **options)

    async def resume(self, before, after):
        """Parks `before` at its end, and has `after` go on with the run."""
        log = CrashingLog()

        def main(runner):
            return partial(sf.Sequence({"work": runner, "gate": self.gate}).call, input="")

        assert isinstance(await log.attempt(main(before)), Park)
        self.calls.clear()
        log.signal("approved")
        return await log.attempt(main(after))


@pytest.mark.parametrize("kind", ["sequence", "parallel"])
@pytest.mark.parametrize("changed", ["xbc", "abx", "bc", "ac", "ab", "bac", "acb", "xabc"])
async def test_renamed_removed_or_reordered_steps_diverge_and_nothing_runs(kind, changed):
    code = Changing()
    end = await code.resume(getattr(code, kind)("abc"), getattr(code, kind)(changed))
    assert (end.error["code"], code.calls) == ("replay_diverged", [])


async def test_a_change_of_shape_diverges():
    code = Changing()
    shapes = [code.sequence("ab"), code.parallel("ab"), sf.Loop(code.step, times=2), code.gate]
    for before in shapes[:3]:
        for after in set(shapes) - {before}:
            end = await code.resume(before, after)
            assert (end.error["code"], code.calls) == ("replay_diverged", [])


async def test_an_edited_prompt_docstring_or_limit_is_no_divergence():
    code = Changing()

    def version(words, concurrency):
        async def look():
            return "seen"

        look.__doc__ = words
        model = sf.mock(replies=[sf.tool_call("look"), words])
        agent = sf.Agent(model=model, system=words, tools=[look])
        return sf.Sequence({"all": code.parallel("abc", concurrency=concurrency), "agent": agent})

    assert (await code.resume(version("old", 3), version("new", 1))).output == "old"


async def test_steps_may_be_added_where_the_run_has_not_yet_been():
    code = Changing()
    assert (await code.resume(code.sequence("ab"), code.sequence("abc"))).output == "..."
