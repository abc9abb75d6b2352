"""Every error that Stepfleet raises on purpose. Each has a stable code."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class StepfleetError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class ConfigError(StepfleetError):
    """A setting, a manifest or the app module is wrong."""

    def __init__(self, message: str, code: str = "invalid_config") -> None:
        super().__init__(code, message)


class RefusedError(StepfleetError):
    """A request that cannot be served. `status` is its HTTP status."""

    def __init__(
        self, status: int, code: str, message: str, *, retry_after: int | None = None
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.retry_after = retry_after
        self.members: dict[str, Any] = {}
        """More fields for the problem's body."""


class StoreUnavailableError(StepfleetError):
    """Redis did not answer. A write that was sent may or may not have happened."""

    def __init__(self, message: str) -> None:
        super().__init__("store_unavailable", message)


class RunError(StepfleetError):
    """A step failed. It is recorded, so a replay raises an equal error."""

    def __init__(
        self, code: str, message: str, *, path: str = "", details: dict[str, Any] | None = None
    ) -> None:
        super().__init__(code, message)
        self.path = path
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.message} (at {self.path})" if self.path else self.message

    @staticmethod
    def of(error: BaseException, path: str) -> RunError:
        """Any exception as a `RunError` that names the step where it began."""
        if isinstance(error, RunError):
            code, path, details = error.code, error.path or path, error.details
            return RunError(code, as_text(error.message), path=path, details=details)
        if isinstance(error, StepfleetError):
            return RunError(error.code, as_text(error.message), path=path)
        return RunError("internal", as_text(f"{type(error).__name__}: {error}"), path=path)

    def to_json(self) -> dict[str, Any]:
        fields = {"code": self.code, "message": self.message, "path": self.path}
        return {**fields, "details": self.details} if self.details else fields


class ToolError(StepfleetError):
    """Raised by a tool to choose the code and the words that the model sees."""

    def __init__(self, message: str, code: str = "provider_error") -> None:
        super().__init__(code, message)


def as_text(text: str) -> str:
    """`text` without lone surrogates, which JSON cannot hold."""
    return text.encode(errors="replace").decode()


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The sentence that follows an "unknown name" error."""
    names = sorted(known)
    if close := get_close_matches(wrong[:200], names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Known: {', '.join(names[:20])}." if names else "None is defined."
