"""Two advocates and a judge: `Sequence(Loop(Sequence(proposer, critic)), judge)`.

After Multiagent Debate (Du et al. 2023), where peers converge by themselves; here the sides are
fixed and a judge rules. It costs `2 * rounds + 1` calls, each longer than the last, and one model
in every seat shares its blind spots.
"""

from typing import Any

from stepfleet.engine.context import Context
from stepfleet.models.model import Model
from stepfleet.patterns.brief import Brief, speaker
from stepfleet.runners import options
from stepfleet.runners.composition import Recipe
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.loop import Loop
from stepfleet.runners.runner import Runner
from stepfleet.runners.sequence import Sequence


def debate(
    *,
    model: Model | str,
    proposer_prompt: str,
    critic_prompt: str,
    judge_prompt: str,
    rounds: int = 1,
) -> Runner:
    """The output is the judge's verdict."""

    def seat(role: str, prompt: str) -> Runner:
        return speaker(role, LLMCall(model=model, system=options.text(f"{role}_prompt", prompt)))

    one_round = Sequence(
        {"proposer": seat("proposer", proposer_prompt), "critic": seat("critic", critic_prompt)}
    )
    argument = Loop(one_round, times=options.whole_number("rounds", rounds))
    hearing = Sequence({"rounds": argument, "judge": seat("judge", judge_prompt)})

    async def run(ctx: Context, input: Any) -> Any:
        return (await hearing.call(ctx, await Brief.of(ctx, input))).last

    return Recipe(run, **hearing.get_spec() | {"type": "debate"})
