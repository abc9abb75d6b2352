"""Where a peer is, who calls it, and with which credential."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime

CARD_PATH = "/.well-known/agent-card.json"


@dataclass(frozen=True, slots=True)
class Asker:
    runtime: Runtime
    tenant: str
    hops: int = 0

    @staticmethod
    def of(ctx: Context) -> Asker:
        return Asker(ctx.runtime, ctx.run.principal.tenant, ctx.run.hops)


@dataclass(frozen=True, slots=True)
class PeerAddress:
    url: str
    auth: str | None = None

    @property
    def card_url(self) -> str:
        url = urlsplit(self.url)
        if url.path.endswith(".json"):
            return self.url
        return url._replace(path=url.path.rstrip("/") + CARD_PATH).geturl()
