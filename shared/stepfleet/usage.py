"""What a run has spent."""

from dataclasses import dataclass


@dataclass(slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0
    """Every attempt, including those lost to a crash."""
    tool_calls: int = 0
    cost_usd: float | None = None
    """Null when the cost of any call is unknown."""
    cache_read_tokens: int = 0
    """The part of `input_tokens` that came from a provider's cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that went into one."""
    embedding_tokens: int = 0
    """Sent to an embeddings endpoint. They are in `cost_usd`, and not in `input_tokens`."""
    unpriced_calls: int = 0
    """Calls with no known price, or whose server reported no tokens."""

    def add_cost(self, cost_usd: float | None) -> None:
        self.unpriced_calls += cost_usd is None
        total = (self.cost_usd or 0) + (cost_usd or 0)
        self.cost_usd = None if self.unpriced_calls else round(total, 12)
