"""Settings for requests to addresses that others supply."""

from functools import cached_property

from pydantic import Field

from stepfleet.addresses import AddressGuard
from stepfleet.settings.types import HostEntry, Seconds
from stepfleet.validation import Strict


class OutboundSettings(Strict):
    allow_hosts: list[HostEntry] = []
    """Private or plain-http targets that manifests, webhooks and models may name: a name,
    `*.domain`, an address or a range such as `10.0.0.0/8`, each with or without `:port`."""

    @cached_property
    def guard(self) -> AddressGuard:
        return AddressGuard(self.allow_hosts)


class WebhookSettings(Strict):
    timeout_seconds: Seconds = 15
    """How long a receiver has to answer."""
    retry_seconds: list[Seconds] = Field(
        [1, 5, 30, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400], max_length=50
    )
    """The wait after each failed attempt. When the list is used up, the delivery is dead."""
