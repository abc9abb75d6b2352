"""What a call costs: the operator's price, or the one that genai-prices ships."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, suggest
from stepfleet.models.request import Reply

if TYPE_CHECKING:
    from stepfleet.settings.models import Price, Provider

Pricing = Callable[[Reply], float]


def pricing_of(name: str, runtime: Runtime) -> Pricing | None:
    """For `provider/model`. The first call may be slow."""

    def find() -> Pricing | None:
        provider_name, _, model_id = name.partition("/")
        provider = runtime.settings.providers[provider_name]
        if fixed := runtime.settings.prices.get(name):
            return fixed_pricing(fixed)
        # If genai-prices cannot know it, the half second that it takes to load is saved.
        may_be_listed = provider.price_list is not None or provider.base_url.startswith("https://")
        return listed_pricing(provider, model_id) if may_be_listed else None

    return runtime.shared((Pricing, name), find)


def fixed_pricing(price: Price) -> Pricing:
    return lambda reply: _cost(
        reply, price.input, price.output, price.cache_read, price.cache_write
    )


def listed_pricing(provider: Provider, model_id: str) -> Pricing | None:
    """Slow the first time. Goes by provider: a model on your own server has no list price."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
    from genai_prices.types import TieredPrices

    snapshot = get_snapshot()
    if provider.price_list and not find_provider_by_id(snapshot.providers, provider.price_list):
        hint = suggest(provider.price_list, [each.id for each in snapshot.providers])
        raise ConfigError(f"unknown price_list {provider.price_list!r}. {hint}")
    try:
        _, model = snapshot.find_provider_model(
            model_id, None, provider.price_list, provider.base_url
        )
    except LookupError:
        return None

    def rate(price: Any, input_tokens: int) -> float | None:
        if isinstance(price, TieredPrices):
            passed = [tier.price for tier in price.tiers if input_tokens > tier.start]
            price = passed[-1] if passed else price.base
        return None if price is None else float(price)

    # The library's own sum checks its whole table on each call, at a good part of a step's CPU.
    def cost(reply: Reply) -> float:
        listed = vars(model.get_prices(datetime.now(UTC)))
        input, output, read, write, thousand_calls = [
            rate(listed.get(name), reply.input_tokens) for name in _RATES
        ]
        return _cost(reply, input or 0, output or 0, read, write) + (thousand_calls or 0) / 1000

    return cost


_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "requests_kcount")


def _cost(
    reply: Reply, input: float, output: float, read: float | None, write: float | None
) -> float:
    uncached = max(reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens, 0)
    return (
        uncached * input
        + reply.cache_read_tokens * (input if read is None else read)
        + reply.cache_write_tokens * (input if write is None else write)
        + reply.output_tokens * output
    ) / 1e6
