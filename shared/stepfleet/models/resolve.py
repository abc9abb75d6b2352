"""From a model's name to a model."""

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, suggest
from stepfleet.models.model import Model


def resolve_model(model: Model | str, runtime: Runtime) -> Model:
    """A name is one that the app registered, one from `[models]`, or `provider/model`."""
    if isinstance(model, Model):
        return model
    return runtime.shared((Model, model), lambda: _build(model, runtime))


def check_model_name(name: str, runtime: Runtime) -> None:
    """Raises `ConfigError` if `name` cannot be resolved. Needs no key, so a gateway can ask."""
    settings = runtime.settings
    target = settings.models.get(name, name)
    provider, _, model_id = target.partition("/")
    if target in runtime.models:
        return
    if not model_id:
        hint = suggest(target, [*settings.models, *runtime.models])
        raise ConfigError(f"unknown model {target!r}: write provider/model, or a name. {hint}")
    if provider not in settings.providers:
        hint = suggest(provider, settings.providers)
        raise ConfigError(f"unknown provider {provider!r}: add [providers.{provider}]. {hint}")


def _build(name: str, runtime: Runtime) -> Model:
    from stepfleet.models.remote import RemoteModel  # loads the HTTP stack

    check_model_name(name, runtime)
    name = runtime.settings.models.get(name, name)
    if isinstance(registered := runtime.models.get(name), Model):
        return registered
    return RemoteModel(name, runtime)
