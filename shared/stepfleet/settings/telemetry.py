"""The `[telemetry]` table."""

from typing import Annotated, Literal

from pydantic import Field

from stepfleet.settings.types import HttpUrl
from stepfleet.validation import Strict

Port = Annotated[int, Field(ge=1, le=65_535)]


class TelemetrySettings(Strict):
    metrics_ports: dict[Literal["worker", "consumer", "cron", "sandbox", "browser"], Port] = {}
    """Where each service answers `/metrics`, `/health` and `/ready`, with no credential."""
    metrics_host: str = "127.0.0.1"
    """The address of those ports."""
    otlp_endpoint: HttpUrl | None = None
    """An OTLP/HTTP collector, such as `http://127.0.0.1:4318`. It turns tracing on."""
    trace_ratio: float = Field(1, ge=0, le=1)
    """The share of runs that is traced. A caller's `traceparent` decides for its own run."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal, and JSON elsewhere."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """For Stepfleet's own lines. Libraries log only warnings and errors."""
