"""Ask several times and take the commonest answer: `Parallel(LLMCall * samples)`, then a vote.

After Self-Consistency (Wang et al. 2022). Only equal votes add up, so it suits short answers
that `extract` can normalise. It cannot mend a mistake that most samples make.
"""

from collections.abc import Hashable
from typing import Any

from stepfleet.errors import RunError
from stepfleet.messages import without_reasoning
from stepfleet.models.model import Model
from stepfleet.runners import options
from stepfleet.runners.callbacks import Function
from stepfleet.runners.composition import Recipe
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.parallel import Parallel
from stepfleet.runners.runner import Runner
from stepfleet.runners.sequence import Sequence


def whole_answer(text: str) -> str:
    return without_reasoning(text).strip()


def self_consistency(
    *,
    model: Model | str,
    system_prompt: str,
    samples: int,
    extract: Function = whole_answer,
    temperature: float | None = 0.7,
) -> Runner:
    """The output is the winning vote. `extract` makes an answer into a vote, or `None`."""
    options.whole_number("samples", samples, at_least=2)
    options.function("extract", extract)
    system = options.text("system_prompt", system_prompt)
    sample = Sequence(
        {"answer": LLMCall(model=model, system=system, temperature=temperature), "vote": extract}
    )
    poll = Parallel({f"sample-{index}": sample for index in range(samples)}, merge=majority)
    return Recipe(poll.call, **poll.get_spec() | {"type": "self_consistency"})


async def majority(votes: dict[str, Any]) -> Any:
    piles: dict[Hashable, list[Any]] = {}
    for vote in votes.values():
        if vote not in (None, ""):
            piles.setdefault(_hashable(vote), []).append(vote)
    if not piles:
        raise RunError("no_votes", "extract returned None or empty text for every sample.")
    # Among equals, `max` keeps the first, and the piles are in the order of the samples.
    return max(piles.values(), key=len)[0]


def _hashable(vote: Any) -> Any:
    if isinstance(vote, dict):
        return frozenset((key, _hashable(each)) for key, each in vote.items())
    return tuple(map(_hashable, vote)) if isinstance(vote, list) else vote
