"""A delivery as clients read it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

DeliveryStatus = Literal["pending", "delivered", "dead"]


class Attempt(BaseModel):
    time: datetime
    status_code: int | None = None
    error: str | None = None
    duration_ms: int | None = None


class Delivery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    """The `webhook-id` of every attempt."""
    type: str
    run_id: str
    url: str
    """Without its query, which may hold a secret."""
    status: DeliveryStatus
    created_at: datetime
    next_attempt_at: datetime | None
    attempts: list[Attempt]
