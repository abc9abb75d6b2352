"""What a run may spend. Manifests, Python code, settings and retries all state it in this form."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator


class Limits(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    max_tool_calls: int = Field(200, ge=0)
    max_wall_clock_seconds: float = Field(600, gt=0, le=366 * 86_400)
    """Time queued, parked, or only waiting for jobs, approvals or a long timer is not counted."""
    max_peer_hops: int = Field(5, ge=0)
    """How long a chain of agents that call each other over A2A may get."""
    max_input_tokens: int = Field(1_000_000, ge=1)
    max_output_tokens: int = Field(100_000, ge=1)
    max_cost_usd: float | None = Field(None, gt=0)
    """Every model must then have a known price."""
    precount: bool = False
    """Estimate each request first, and do not send one that would pass a limit."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, bool) and info.field_name != "precount":
            raise ValueError("must be a number, not true or false")
        return given

    def stated(self) -> dict[str, Any]:
        """Those that were written down, and not merely defaults."""
        return self.model_dump(exclude_unset=True, exclude_none=True)
