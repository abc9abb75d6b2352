"""Settings for model servers, and their prices."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stepfleet.settings.types import HttpUrl, Seconds
from stepfleet.validation import Strict


class Provider(Strict):
    kind: Literal["openai-chat", "openai-responses", "anthropic"]
    """The wire format that the server speaks."""
    base_url: HttpUrl
    """The address up to `/v1`."""
    base_url_env: str | None = None
    """An environment variable that, when it is set, replaces `base_url`."""
    api_key_env: str | None = None
    """The environment variable that holds the key, if the server wants one."""
    connect_seconds: Seconds = 10
    """How long to wait for a connection."""
    idle_seconds: Seconds = 300
    """How long the server may send nothing."""
    timeout_seconds: Seconds = 3600
    """How long one attempt may take in all."""
    max_attempts: int | None = Field(None, ge=1, le=100)
    """For one call. By default 4, or 12 while the answer is 429."""
    requests_per_minute: float | None = Field(None, ge=0.01, allow_inf_nan=False)
    """For the whole fleet, evenly spaced."""
    max_concurrency: int | None = Field(None, ge=1)
    """How many calls the whole fleet may have in flight."""
    price_list: str | None = None
    """The provider's id in genai-prices. By default it is told from `base_url`."""


Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Strict):
    """US dollars a million tokens. The cache's prices default to `input`."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


def _with_built_in(providers: Any) -> Any:
    """`[providers.openai]` changes only what it names, unless it points at another server."""
    if not isinstance(providers, dict):
        return providers
    merged = dict(providers)
    for name, kind, url in (
        ("openai", "openai-responses", "https://api.openai.com/v1"),
        ("anthropic", "anthropic", "https://api.anthropic.com"),
    ):
        if isinstance(own := providers.get(name, {}), dict):
            usual = {
                "base_url": url,
                "base_url_env": f"{name.upper()}_BASE_URL",
                "api_key_env": f"{name.upper()}_API_KEY",
            }
            address = {} if "base_url" in own else usual
            merged[name] = {"kind": kind, "price_list": name, **address, **own}
    return merged


Providers = Annotated[dict[str, Provider], BeforeValidator(_with_built_in)]
