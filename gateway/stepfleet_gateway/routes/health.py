"""For load balancers and orchestrators. These need no credential."""

from fastapi import APIRouter, Request

from stepfleet_gateway.gateway import Gateway

router = APIRouter(tags=["health"])


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    """Redis answers."""
    await Gateway.of(request).store.execute("PING")
    return {"status": "ok"}
