"""Settings for how much one gateway process takes on."""

from pydantic import Field

from stepfleet.settings.types import Seconds
from stepfleet.validation import Strict


class GatewayCapacity(Strict):
    max_connections: int = Field(30_000, ge=1)
    """Further ones get 503."""
    max_open_requests: int = Field(20_000, ge=1)
    """Requests that start or read runs, with waits and streams. A tenant gets 80% at most."""
    max_open_body_bytes: int = Field(256 << 20, ge=1024)
    """The bodies of all open requests together. A tenant gets 80% at most."""
    slow_client_seconds: Seconds = 60
    """How long a client may take to send a request, or may leave its answer unread."""
