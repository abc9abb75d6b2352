"""The operator's settings: `stepfleet.toml`, overridden by `.env`, then by the environment."""

import os
import tomllib
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from dotenv import dotenv_values
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from stepfleet.conversions import check_conversion
from stepfleet.errors import ConfigError
from stepfleet.file_access import describe_read_error, raise_if_inaccessible
from stepfleet.jobs import BINDING_NAME
from stepfleet.limits import Limits
from stepfleet.settings.access import (
    AnonymousSettings,
    JwtIssuers,
    PolicyBundleSettings,
    Tenant,
    TenantLimits,
)
from stepfleet.settings.gateway import GatewayCapacity
from stepfleet.settings.models import Price, Providers
from stepfleet.settings.outbound import OutboundSettings, WebhookSettings
from stepfleet.settings.telemetry import TelemetrySettings
from stepfleet.settings.tools import (
    Binding,
    BrowserSettings,
    Credential,
    McpCommand,
    SandboxSettings,
)
from stepfleet.settings.types import HttpUrl, LongSecret, Seconds, url_with
from stepfleet.validation import explain_all

SETTINGS_FILE = Path("stepfleet.toml")
STATE_DIR = Path(".stepfleet")
DEV_ENV_FILE = STATE_DIR / "dev.env"
"""Exists while `stepfleet dev` runs, and points the other commands at it.

Only its owner can enter `STATE_DIR`. To any other user, such as Compose's, the file is absent.
"""
ENV_FILE = Path(".env")
ENV_FILES = (ENV_FILE, DEV_ENV_FILE)
ENCODING = "utf-8-sig"
REDIS_SCHEMES = ("redis", "rediss", "unix", "sentinel", "sentinels")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STEPFLEET_",
        env_nested_delimiter="__",
        env_file=ENV_FILES,
        env_file_encoding=ENCODING,
        env_ignore_empty=True,
        dotenv_filtering="only_existing",
        extra="forbid",
        use_attribute_docstrings=True,
    )

    app: str | None = None
    """The module that holds `app = App()`. By default `app`, if there is an `app.py`."""
    default_model: str | None = None
    """For manifests that name no model: `provider/model`, or a name from `models`."""
    overrides_dir: Path | None = None
    """Manifests that replace bundled ones: here for every tenant, in `<tenant>/` for one."""
    providers: Providers = {}
    """Model servers, by name. `openai` and `anthropic` are there already."""
    prices: dict[str, Price] = {}
    """By `provider/model`. These win over the list prices."""
    models: dict[str, str] = {}
    """Short names for `provider/model`."""
    embedding_model: str | None = None
    """For memory, `semantic` sessions and tool retrieval: `provider/model` or `fastembed/model`."""
    embedding_cache_megabytes: int = Field(512, ge=1)
    """How much memory one worker may use for vectors."""

    queues: dict[Annotated[str, Field(pattern=BINDING_NAME)], Literal["http", "broker"]] = {}
    """Queue bindings that consumers outside the app serve, and how each gets its jobs."""

    redis_url: Annotated[str, url_with(*REDIS_SCHEMES)] = Field(
        "redis://127.0.0.1:6379/0", repr=False
    )
    """Where all state is kept."""
    redis_durability: Literal["strict", "relaxed"] = "strict"
    """`relaxed` accepts a Redis that may lose its last writes, or that hides its settings."""
    broker_url: Annotated[str, url_with(*REDIS_SCHEMES, "amqp", "amqps", trim=False)] | None = (
        Field(None, repr=False)
    )
    """Celery's broker: a Redis or RabbitMQ. By default the same Redis."""
    key_prefix: str = Field("stepfleet", pattern=r"^[a-zA-Z0-9._-]{1,64}$")
    """Starts every Redis key and queue name, so that fleets can share a server."""

    secret_key: LongSecret | None = None
    """Signs and encrypts. Gateway, workers and cron refuse to serve without it."""
    earlier_secret_keys: list[LongSecret] = []
    """Keys from before a rotation, which still verify and decrypt."""

    worker_slots: int = Field(1000, ge=1)
    """How many runs one worker holds at once."""
    lease_seconds: Seconds = 10
    """How long a silent worker keeps its runs."""
    stall_seconds: Seconds = 60
    """How long a worker's event loop may be blocked before its leases lapse."""
    drain_seconds: Seconds = 25
    """How long a stopping worker waits for the steps in flight."""
    slice_seconds: Seconds = 30
    """How long a run keeps its slot on a full worker while other runs wait."""
    sweep_seconds: Seconds = 5
    """How often cron looks for orphaned work."""
    thread_queue_limit: int = Field(32, ge=1, le=1000)
    """How many runs may wait for their turn on one thread."""
    parked_wait_seconds: Seconds = 10
    """How long `/chat` waits on a parked run before it answers with the run's id."""
    run_retention_days: float = Field(30, gt=0, le=36_500)
    """How long a run is kept after it has ended."""
    audit_retention_days: float = Field(30, gt=0, le=36_500)
    """How long audit rows are kept."""
    limit_ceilings: Limits = Limits()
    """No run gets more than the limits that are written here, whatever its agent or a retry asks.
    A limit that is left out has no ceiling: its default is only what a run gets unasked."""
    max_body_bytes: int = Field(8 << 20, ge=1024)
    """The largest request that the gateway reads."""
    gateway: GatewayCapacity = GatewayCapacity()
    """How much one gateway process takes on."""

    public_url: HttpUrl = "http://127.0.0.1:8000"
    """How consumers and other agents reach the gateway."""
    outbound: OutboundSettings = OutboundSettings()
    """Where addresses that others supply may lead."""
    webhooks: WebhookSettings = WebhookSettings()
    """How webhooks are delivered."""
    telemetry: TelemetrySettings = TelemetrySettings()
    """Metrics, traces and logs."""

    jwt: JwtIssuers = {}
    """The issuers whose tokens are taken, each under a name of your choice."""
    anonymous: AnonymousSettings | None = None
    """Lets callers with no credential run the agents whose manifests allow it."""
    operator_tenant: Tenant | None = None
    """Callers of this tenant with the scope `admin` may read the whole fleet's health."""
    tenant_limits: TenantLimits = TenantLimits()
    """How many runs a tenant may start, and have."""
    policy_bundle: PolicyBundleSettings | None = None
    """Signed rules for every run. Workers and cron need the same setting."""

    credentials: dict[str, Credential] = {}
    """What manifests may name as `auth`."""
    bindings: dict[str, Binding] = {}
    """The sandbox and browser services that manifests may name."""
    mcp_commands: dict[str, McpCommand] = {}
    """The programs that manifests may name as MCP servers over stdio."""
    service_token: LongSecret | None = None
    """How workers prove themselves to the sandbox and the browser."""
    sandbox: SandboxSettings = SandboxSettings()
    """The caps of `stepfleet sandbox`."""
    browser: BrowserSettings = BrowserSettings()
    """The caps of `stepfleet browser`."""

    url: HttpUrl = "http://127.0.0.1:8000"
    """The gateway, for client commands."""
    api_key: SecretStr | None = None
    """The key that client commands send."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, dotenv_settings, init_settings

    @property
    def lease_ms(self) -> int:
        return round(self.lease_seconds * 1000)

    @cached_property
    def environment(self) -> dict[str, str]:
        """The process's variables over those of the env files."""
        files = [dotenv_values(path, encoding=ENCODING) for path in ENV_FILES]
        from_files = {name: value for file in files for name, value in file.items() if value}
        return from_files | {name: value for name, value in os.environ.items() if value}


def load_settings(env_files: tuple[Path, ...] = ENV_FILES) -> Settings:
    """The settings of the project in the current folder."""
    try:
        written = _read_settings_file()
        raise_if_inaccessible(ENV_FILE)  # dotenv would treat it as missing
        settings = Settings(_env_file=env_files, **written)
        check_conversion(written, settings)
        _refuse_misspelt_variables(settings)
    except ValidationError as error:
        problems = "\n".join(f"  {line}" for line in explain_all(error.errors(), Settings))
        where = f"{SETTINGS_FILE}, .env or a STEPFLEET_ variable"
        raise ConfigError(f"Wrong settings in {where}:\n{problems}") from None
    except SettingsError as error:
        raise ConfigError(f"A STEPFLEET_ variable for a table must hold JSON: {error}") from None
    except OSError as error:
        raise ConfigError(f"{error.filename}: {describe_read_error(error)}") from None
    except UnicodeError:
        raise ConfigError(".env must be saved as UTF-8.") from None
    except ValueError as error:
        raise ConfigError(f"Wrong settings in {SETTINGS_FILE}:\n  {error}") from None
    return settings


def _read_settings_file() -> dict[str, Any]:
    try:
        return tomllib.loads(SETTINGS_FILE.read_text(ENCODING))
    except FileNotFoundError:
        return {}
    except UnicodeError:
        raise ConfigError(f"{SETTINGS_FILE} must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{SETTINGS_FILE} is not valid TOML: {error}") from None


def _refuse_misspelt_variables(settings: Settings) -> None:
    # Only near misses: Kubernetes sets variables such as STEPFLEET_PORT by itself.
    known = [name.upper() for name in Settings.model_fields]
    for variable in settings.environment:
        name = variable.upper().removeprefix("STEPFLEET_").partition("__")[0]
        if variable.upper().startswith("STEPFLEET_") and name not in known:
            for meant in get_close_matches(name, known, n=1, cutoff=0.85):
                raise ConfigError(f"{variable} is no setting. Did you mean STEPFLEET_{meant}?")
