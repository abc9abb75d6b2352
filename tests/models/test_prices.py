import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from stepfleet import Agent, LLMCall, Reply, RunFailedError, calculator, with_fallback
from stepfleet.models.prices import fixed_pricing, listed_pricing
from stepfleet.settings.models import Price, Provider
from tests.support.model_server import call
from tests.support.provider_formats import Says
from tests.support.provider_server import Fails, Raw, frames

SUM = Says(calls=[call("calculator", expression="1+1")])


async def cost(model):
    return (await Agent(model=model, tools=[calculator]).run("Go")).usage.cost_usd


@pytest.mark.parametrize("input_tokens", [1000, 300_000])
def test_our_sum_agrees_with_genai_prices_for_every_model(input_tokens):
    tokens = {"input_tokens": input_tokens, "output_tokens": 70}
    tokens |= {"cache_read_tokens": 300, "cache_write_tokens": 200}
    compared = 0
    for listed in get_snapshot().providers:
        provider = Provider(kind="anthropic", base_url="http://x.invalid", price_list=listed.id)
        for model in listed.models:
            if pricing := listed_pricing(provider, model.id):
                theirs = calc_price(Usage(**tokens), model.id, provider_id=listed.id)
                assert pricing(Reply(**tokens)) == pytest.approx(float(theirs.total_price)), model
                compared += 1
    assert compared > 500


def test_a_provider_is_told_from_its_address():
    hosted = Provider(kind="openai-chat", base_url="https://api.deepseek.com/v1")
    own = Provider(kind="openai-chat", base_url="https://models.invalid/v1")
    assert listed_pricing(hosted, "deepseek-chat") and not listed_pricing(own, "deepseek-chat")


async def test_list_prices_and_the_operators_own(server, kind, configure):
    model = server.model(kind, Says("Hi", cached=60), id="gpt-6-luna")
    assert await cost(model) is None  # the name alone does not make it OpenAI's
    configure(price_list="openai")
    assert await cost(model) == pytest.approx((40 * 0.1 + 60 * 0.01 + 10 * 0.5) / 1e6)
    configure(price_list="openai", prices={model: {"input": 1, "output": 3, "cache_read": 0}})
    assert await cost(model) == pytest.approx((40 + 10 * 3) / 1e6)


def test_the_operators_price_for_cache_writes_defaults_to_that_of_input():
    reply = Reply(input_tokens=1_000_000, cache_write_tokens=500_000)
    assert fixed_pricing(Price(input=2, output=9))(reply) == pytest.approx(2)
    assert fixed_pricing(Price(input=2, output=9, cache_write=4))(reply) == pytest.approx(3)


async def test_one_unknown_cost_makes_the_runs_cost_unknown(server, configure):
    unpriced = server.model("anthropic", SUM, Fails(400))
    priced = server.model("openai-chat", "Done")
    silent = server.model("openai-chat", Raw(frames({"choices": [{"finish_reason": "stop"}]})))
    configure(prices={name: {"input": 1, "output": 1} for name in (priced, silent)})
    assert await cost(priced) == pytest.approx(110 / 1e6)
    assert await cost(with_fallback(unpriced, priced)) is None
    assert await cost(silent) is None


async def test_a_misspelt_price_list_is_named(server, configure):
    configure(price_list="opnai")
    with pytest.raises(RunFailedError, match="Did you mean 'openai'"):
        await LLMCall(model=server.model("openai-chat", "Hi")).run("Go")
