"""Propose, critique, revise: `Loop(Sequence(propose, critique))`.

After Self-Refine (Madaan et al. 2023). Unlike Reflexion (Shinn et al. 2023), it remembers nothing
between runs. A critic that never approves costs `max_iterations` rounds; one that always does
adds nothing.
"""

import re
from dataclasses import replace
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.messages import without_reasoning
from stepfleet.models.model import Model
from stepfleet.patterns.brief import Brief, speaker
from stepfleet.runners import options
from stepfleet.runners.composition import Recipe
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.loop import Loop
from stepfleet.runners.runner import Runner
from stepfleet.runners.sequence import Sequence

_CLAUSE_END = re.compile(r"[.,;:!?\n—]|\s-+\s")
_DENIAL = re.compile(
    r"\b(not|cannot|never|almost|nearly|until|before|once|when|if|unless|far from)\b|n['’]t\b",
    re.IGNORECASE,
)
_DENIAL_AFTER = re.compile(
    r"""[*_`"']*(\?|:[ *_]*(no|false|not yet)[*_]*([.,;!\n]|$)"""
    r"| +(only )?(yet|when|once|if|after|until|unless)\b)",
    re.IGNORECASE,
)
_CLAUSE_CHARS = 80


def reflection(
    *,
    model: Model | str,
    proposer_prompt: str,
    critic_prompt: str,
    until_critique_contains: str = "DONE",
    max_iterations: int = 3,
    critic_model: Model | str | None = None,
) -> Runner:
    """The output is the last proposal."""
    marker = options.text("until_critique_contains", until_critique_contains)
    if critic_model is not None:
        options.model("critic_model", critic_model)
    proposer = LLMCall(model=model, system=options.text("proposer_prompt", proposer_prompt))
    critic = LLMCall(
        model=critic_model or model, system=options.text("critic_prompt", critic_prompt)
    )

    async def propose(ctx: Context, brief: Brief) -> Brief:
        if brief.notes:  # should the run fail now, it shows the draft and not the critique
            ctx.keep_partial(dict(brief.notes)["draft"])
        draft = await proposer.call(ctx, brief.as_input())
        return replace(brief, notes=(("draft", draft),))

    async def approved(brief: Brief) -> bool:
        return says(marker, without_reasoning(brief.last))

    one_round = Sequence(
        {"propose": Recipe(propose, **proposer.get_spec()), "critique": speaker("critique", critic)}
    )
    rounds = Loop(
        one_round, times=options.whole_number("max_iterations", max_iterations), until=approved
    )

    async def run(ctx: Context, input: Any) -> Any:
        brief = await rounds.call(ctx, await Brief.of(ctx, input))
        return dict(brief.notes)["draft"]

    return Recipe(run, **rounds.get_spec() | {"type": "reflection"})


def says(marker: str, critique: str) -> bool:
    """Whether the marker stands as a word of its own, in a clause that does not deny it."""
    for found in re.finditer(rf"(?<!\w){re.escape(marker)}(?!\w)", critique):
        before = critique[max(found.start() - _CLAUSE_CHARS, 0) : found.start()]
        denied = _DENIAL.search(_CLAUSE_END.split(before)[-1])
        if not (denied or _DENIAL_AFTER.match(critique, found.end())):
            return True
    return False
