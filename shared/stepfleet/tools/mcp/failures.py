"""Tells a request that had no effect from one that may have had."""

from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import MCPError
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from pydantic import ValidationError

from stepfleet.errors import StepfleetError

LOST = "outcome_unknown"
MAX_REASON_CHARS = 2000


class McpError(OAuthError):
    """Its base is the SDK's one public class that fails a request and leaves the session open."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason
        """A clause about the server, which is "it"."""


class SessionLostError(McpError):
    def __init__(self) -> None:
        super().__init__("transport_unavailable", "it has forgotten the session")


def explain(error: BaseException) -> McpError:
    match error:
        case McpError():
            return error
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case StepfleetError():
            return McpError(error.code, error.message.rstrip("."))
        case ValidationError():
            return McpError(LOST, "its answer is not valid MCP")
        case MCPError() if error.code == CONNECTION_CLOSED:
            cause = error.__cause__
            return McpError(LOST, f"the connection was lost ({cause or error.message})")
        # The SDK gives these two codes itself, to an answer that it cannot read.
        case MCPError() if error.code in (PARSE_ERROR, INVALID_REQUEST):
            return McpError(LOST, "its answer is not valid MCP")
        case MCPError():
            code = "invalid_arguments" if error.code == INVALID_PARAMS else "provider_error"
            return McpError(code, f"it answered: {error.message.rstrip('.')}")
    return McpError(LOST, f"{type(error).__name__}: {error}")
