"""The one HTTP path of container, sandbox and browser tools."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepfleet.codec import decode, digest, encode
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.store.outages import despite_outages
from stepfleet.tools.credentials import Grant, UnauthorizedError
from stepfleet.tools.exchange import REFUSALS, UnclearError, exchange
from stepfleet.tools.remote.ops import MAX_ANSWER_BYTES, THREAD_HEADER
from stepfleet.tools.results import DO_NOT_RETRY

MAX_REASON_CHARS = 5000

_CODES = (
    "invalid_arguments",
    "permission_denied",
    "rate_limited",
    "resource_limit",
    "provider_error",
    "transport_unavailable",
    "timeout",
)
_CODE_OF_STATUS = REFUSALS | {400: "invalid_arguments", 422: "invalid_arguments"}
_FROM_A_PROXY = (502, 504)


@dataclass(frozen=True)
class Endpoint:
    url: str
    bound: bool
    """Whether the operator gave the URL. If not, it is guarded and gets no service token."""
    idempotent: bool
    grant: Grant | None = None

    async def post(self, ctx: Context, body: dict[str, Any]) -> bytes:
        attempt = partial(self._attempt, ctx, encode(body))
        if self.grant:
            return await self.grant.use(attempt)
        token = ctx.runtime.settings.service_token if self.bound else None
        return await attempt(token.get_secret_value() if token else None)

    async def _attempt(self, ctx: Context, body: bytes, token: str | None) -> bytes:
        headers = {"content-type": "application/json", "idempotency-key": ctx.idempotency_key}
        if self.bound:
            headers[THREAD_HEADER] = await _thread_mark(ctx)
        outbound = ctx.runtime.outbound if self.bound else ctx.runtime.guarded
        try:
            status, answer = await exchange(
                outbound, self.url, headers, body, token, "service", MAX_ANSWER_BYTES
            )
        except UnclearError as error:
            if error.code == "resource_limit":
                raise ToolError(f"The tool ran. {error.message}", error.code) from None
            raise self._lost(error.message) from None
        if not 200 <= status < 300:
            raise self._failure(status, answer)
        return answer

    def _failure(self, status: int, answer: bytes) -> ToolError:
        code, reason = None, f"HTTP status {status}: {answer[:500].decode(errors='replace')}"
        with suppress(ValueError, TypeError, KeyError):
            problem = decode(answer)
            code, reason = problem["code"], str(problem["detail"])[:MAX_REASON_CHARS]
        if status == 401:
            return UnauthorizedError(reason)
        if code in _CODES:
            return ToolError(reason, code)
        if status in _FROM_A_PROXY:
            return self._lost(reason)
        return ToolError(reason, _CODE_OF_STATUS.get(status, "provider_error"))

    def _lost(self, reason: str) -> ToolError:
        if self.idempotent:
            return ToolError(reason, "transport_unavailable")
        return ToolError(f"{reason} {DO_NOT_RETRY}", "outcome_unknown")


def session_thread(ctx: Context) -> str | None:
    """None also for the thread that a job made under way, or the run would lose its files."""
    made = [f"thread_{run_id.rpartition('_')[2]}" for run_id in (ctx.run.id, ctx.origin)]
    return None if (thread_id := ctx.conversation.thread_id) in made else thread_id


async def _thread_mark(ctx: Context) -> str:
    store, thread_id = ctx.runtime.store, session_thread(ctx)
    if store is None or thread_id is None:
        return ""
    key = store.key(ctx.run.principal.tenant, "thread", thread_id)
    made = await despite_outages(lambda: store.execute("HMGET", key, "owner", "created_at"))
    return digest(encode(made))
