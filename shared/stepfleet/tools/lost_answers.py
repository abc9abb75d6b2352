"""Tells, from a tool's own exception, whether its request may have arrived.

Classes go by name, so that no HTTP library is loaded for this, or need be installed.
"""

_NEVER_SENT = {
    "builtins.ConnectionRefusedError",
    "httpx.ConnectError",
    "httpx.ConnectTimeout",
    "httpx.PoolTimeout",
    "requests.ConnectTimeout",
    "urllib3.ConnectTimeoutError",  # a refused connection and an unknown host are among these
    "aiohttp.ClientConnectorError",
    "aiohttp.ConnectionTimeoutError",
}
_ANSWER_LOST = {
    "builtins.TimeoutError",
    "builtins.ConnectionError",
    "http.IncompleteRead",
    "httpx.TimeoutException",
    "httpx.NetworkError",
    "httpx.RemoteProtocolError",
    "requests.Timeout",
    "requests.ConnectionError",
    "requests.ChunkedEncodingError",
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
}
_MAX_DEPTH = 8


def answer_was_lost(error: BaseException | None, depth: int = 0) -> bool:
    """Also looks at what `error` was raised from, as SDKs wrap their HTTP library's errors."""
    if error is None or depth > _MAX_DEPTH:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(answer_was_lost(each, depth + 1) for each in error.exceptions)
    # requests has one class for both cases, and keeps urllib3's reason in its first argument.
    reason = getattr(error.args[0], "reason", None) if error.args else None
    if _NEVER_SENT & (_class_names(error) | _class_names(reason)):
        return False
    return bool(_ANSWER_LOST & _class_names(error)) or answer_was_lost(error.__cause__, depth + 1)


def _class_names(error: object) -> set[str]:
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__}
