"""An agent answers, a verifier scores the answer, and a low score starts another attempt."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from stepfleet.codec import text_of
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import Message
from stepfleet.patterns.brief import Brief, spoken
from stepfleet.runners.composition import Recipe, announced, specs_of
from stepfleet.runners.runner import Runner
from stepfleet.runners.turns import Turn, TurnHook

DEFAULT_CRITERIA = "The answer is correct, and does all that was asked."
_AGAIN = "A verifier found your answer wanting. Improve it."


class Verdict(BaseModel):
    score: float = Field(ge=0, le=1, strict=True)
    critique: str = ""


def instructions(criteria: str) -> str:
    return (
        "You are a verifier. Score the answer from 0 to 1 by the criteria, and say in the critique "
        f"what would improve it.\n\nCriteria: {criteria or DEFAULT_CRITERIA}"
    )


class KeepsTranscript(TurnHook):
    """Lets the next attempt see this one's tool calls, so that it need not make them again."""

    name = "transcript"
    changes_preamble = False

    async def prepare(self, ctx: Context, turn: Turn) -> Turn:
        ctx.inherited[KeepsTranscript][:] = turn.messages
        return turn


def reflect(*, agent: Runner, verifier: Runner, threshold: float, max_iterations: int) -> Runner:
    """`agent` has `KeepsTranscript` as its first hook, and `verifier` gives a `Verdict`.

    If no attempt passes, the output is the best one, and `composition.exit` has `passed: false`.
    """

    async def verify(ctx: Context, asked: Sequence[Message], answer: Any) -> dict[str, Any]:
        try:
            brief = Brief(asked).adding("answer", answer)
            return dict(await verifier.call(ctx, brief.as_input()))
        except RunError as error:
            reason = f"The answer could not be verified. {error.message}"
            raise RunError("verifier_failed", reason, path=ctx.path) from error
        finally:
            ctx.keep_partial(answer)

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "reflect") as outcome:
            asked = await spoken(ctx, input)
            best, best_score = None, -1.0
            for iteration in range(1, max_iterations + 1):
                here, transcript = ctx.child(f"attempt-{iteration}"), list[Message]()
                here.emit("composition.iteration_start", iteration=iteration)
                working = here.child("agent").providing(KeepsTranscript, transcript)
                answer = await agent.call(working, input)
                verdict = await verify(here.child("verifier"), asked, answer)
                here.emit("composition.iteration_exit", iteration=iteration, **verdict)
                if verdict["score"] >= best_score:
                    best, best_score = answer, verdict["score"]
                if best_score >= threshold:
                    break
                said = Message("assistant", text_of(answer) or "…")
                input = [*transcript, said, Message("user", f"{_AGAIN}\n\n{verdict['critique']}")]
            outcome.update(passed=best_score >= threshold, score=best_score, iterations=iteration)
            return best

    parts = specs_of({"agent": agent, "verifier": verifier})
    return Recipe(run, type="reflect", flow="loop", threshold=threshold, children=parts)
