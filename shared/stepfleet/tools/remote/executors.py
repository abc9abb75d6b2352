"""What each transport sends, and how its answer becomes a result."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from stepfleet.codec import encode, from_base64
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.arguments import validated
from stepfleet.tools.artifacts import keep_file
from stepfleet.tools.remote.endpoint import Endpoint, session_thread
from stepfleet.tools.remote.ops import Visit
from stepfleet.tools.tool import Transport
from stepfleet.validation import explain_all

_FILE_OPS = {"screenshot": "image/png", "pdf": "application/pdf"}
_MEDIA_TYPE = r"^[a-zA-Z0-9_.+-]{1,64}/[a-zA-Z0-9_.+-]{1,128}$"  # with \w, it compiles to 18 MB


class _Output(BaseModel):
    content: Any
    exit_code: int | None = None
    stderr: str | None = None
    encoding: Literal["base64"] | None = None
    media_type: str = Field("application/octet-stream", pattern=_MEDIA_TYPE)


class _Snapshot(BaseModel):
    html: str
    screenshot_base64: str


@dataclass(frozen=True)
class _Remote:
    endpoint: Endpoint
    schema: ArgumentSchema | None
    """The manifest's, if it gives one."""

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.schema.check(arguments) if self.schema else arguments


@dataclass(frozen=True)
class ContainerExecutor(_Remote):
    image: str
    tool: str
    transport: Transport = "container"

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        body = {"image": self.image, "tool": self.tool, "arguments": arguments}
        return _read_output(ctx, await self.endpoint.post(ctx, body))


@dataclass(frozen=True)
class SandboxExecutor(_Remote):
    tool: str
    timeout_ms: int
    transport: Transport = "sandbox"

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        body = {"tool": self.tool, "arguments": arguments, **_terms(ctx, self.timeout_ms)}
        return _read_output(ctx, await self.endpoint.post(ctx, body))


@dataclass(frozen=True)
class BrowserExecutor(_Remote):
    op: str
    timeout_ms: int
    transport: Transport = "browser"

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        super().validate(arguments)
        # With a schema of its own, a tool may have options that only another's service knows.
        validated(Visit, {"url": arguments.get("url")} if self.schema else arguments)
        return {"url": arguments["url"], "options": arguments.get("options", {})}

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> str:
        answer = await self.endpoint.post(ctx, {**arguments, **_terms(ctx, self.timeout_ms)})
        if self.op == "snapshot":
            snapshot = _read(_Snapshot, answer)
            return f"{_keep(ctx, 'image/png', snapshot.screenshot_base64)}\n{snapshot.html}"
        text = answer.decode(errors="replace")
        if self.op in _FILE_OPS:
            return _keep(ctx, _FILE_OPS[self.op], text.partition(";base64,")[2])
        return text


def _terms(ctx: Context, timeout_ms: int) -> dict[str, Any]:
    session = f"{ctx.run.principal.tenant}:{session_thread(ctx) or ctx.origin}"
    return {"session": session, "timeout_ms": timeout_ms}


def _read_output(ctx: Context, answer: bytes) -> str:
    output = _read(_Output, answer)
    text = output.content if isinstance(output.content, str) else encode(output.content).decode()
    if output.encoding:
        text = _keep(ctx, output.media_type, text)
    if output.stderr:
        text = f"{text}\n[stderr]\n{output.stderr}".removeprefix("\n")
    if output.exit_code:
        raise ToolError(f"Exit code {output.exit_code}.\n{text}")
    return text


def _read[M: BaseModel](model: type[M], answer: bytes) -> M:
    try:
        return model.model_validate_json(answer)
    except ValidationError as error:
        raise _unreadable(" ".join(explain_all(error.errors(), model))) from None


def _keep(ctx: Context, media_type: str, text: str) -> str:
    try:
        data = from_base64(text)
    except ValueError:
        data = b""
    if not data:
        raise _unreadable("A file in base64 was expected.")
    return keep_file(ctx, media_type, data)


def _unreadable(reason: str) -> ToolError:
    return ToolError(f"The tool ran, but its answer cannot be read. {reason}")
