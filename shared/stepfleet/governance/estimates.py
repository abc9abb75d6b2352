"""What a request costs, where no server has said."""

from collections.abc import Iterable
from dataclasses import replace

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError
from stepfleet.models import prices
from stepfleet.models.request import ModelRequest, Reply

BYTES_A_TOKEN = 4
TOKENS_AN_IMAGE = 1000


def of(ctx: Context, model: str, request: ModelRequest) -> dict[str, float]:
    """By the name of the limit. The answer counts only if `max_tokens` bounds it."""
    tokens_in, tokens_out = _tokens_in(request), request.max_tokens or 0
    price = prices.pricing_of(model, ctx.runtime) if _is_remote(model, ctx.runtime) else None
    cost = price(Reply(input_tokens=tokens_in, output_tokens=tokens_out)) if price else 0
    return {"max_input_tokens": tokens_in, "max_output_tokens": tokens_out, "max_cost_usd": cost}


def filled_in(request: ModelRequest, reply: Reply) -> Reply:
    """With an estimate for each count that the server left out, or it could spend without end."""
    if reply.input_tokens and reply.output_tokens:
        return reply
    written = len(encode((reply.text, reply.tool_calls, reply.opaque))) // BYTES_A_TOKEN
    return replace(
        reply,
        input_tokens=reply.input_tokens or _tokens_in(request),
        output_tokens=reply.output_tokens or written,
    )


def require_prices(models: Iterable[str], runtime: Runtime) -> None:
    """A model object prices its own replies, so it can be checked only once it has answered."""
    for model in models:
        name = runtime.settings.models.get(model, model)
        if _is_remote(name, runtime) and prices.pricing_of(name, runtime) is None:
            raise ConfigError(
                f"a cost cap needs the price of {name!r}, which is not known. "
                f'Add [prices."{name}"] to stepfleet.toml.'
            )


def _tokens_in(request: ModelRequest) -> int:
    said = [(message.content, message.tool_calls) for message in request.messages]
    size = len(encode((request.system, request.tools, request.output_schema, said)))
    images = sum(len(message.images) for message in request.messages)
    return size // BYTES_A_TOKEN + images * TOKENS_AN_IMAGE


def _is_remote(name: str, runtime: Runtime) -> bool:
    provider, _, model_id = name.partition("/")
    return bool(model_id) and name not in runtime.models and provider in runtime.settings.providers
