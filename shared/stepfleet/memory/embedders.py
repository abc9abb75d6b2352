"""Names embedding models. Loads none, so a gateway can check a name."""

from importlib.util import find_spec

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, suggest

LOCAL = "fastembed"


def embedder_name(name: str | None, runtime: Runtime) -> str:
    """As `provider/model`. None stands for the setting `embedding_model`."""
    settings = runtime.settings
    if not (name := name or settings.embedding_model):
        raise ConfigError(
            "this needs embeddings. Set embedding_model in stepfleet.toml, such as "
            '"openai/text-embedding-3-small" or "fastembed/Xenova/all-MiniLM-L6-v2".'
        )
    name = settings.models.get(name, name)
    provider, _, model_id = name.partition("/")
    if not model_id:
        hint = suggest(name, settings.models)
        raise ConfigError(f"unknown embedding model {name!r}: write provider/model. {hint}")
    if provider == LOCAL:
        # Or any tenant could have the workers download and run a model of its choice.
        if name not in (settings.embedding_model, *settings.models.values()):
            raise ConfigError(f"{name!r} runs on the workers, so [models] must list it.")
        if not find_spec("fastembed"):
            fix = "install `stepfleet[embeddings]`, on Python 3.14"
            raise ConfigError(f"{name!r} needs an extra: {fix}.")
    elif provider not in settings.providers:
        hint = suggest(provider, [*settings.providers, LOCAL])
        raise ConfigError(f"unknown provider {provider!r}: add [providers.{provider}]. {hint}")
    elif settings.providers[provider].kind == "anthropic":
        raise ConfigError(f"provider {provider!r} has no embeddings. Name an OpenAI-style one.")
    return name
