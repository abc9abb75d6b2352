"""Keeps large and binary results out of the prompt, and lets the model read them in parts."""

import base64
from dataclasses import dataclass

from stepfleet.codec import digest, encode
from stepfleet.engine.context import Context
from stepfleet.errors import RefusedError, ToolError
from stepfleet.store import artifacts
from stepfleet.store.artifacts import CHUNK_CHARS, About

FETCH_TOOL = "fetch_artifact"


@dataclass(frozen=True, slots=True)
class Spill:
    """When a tool's result becomes an artifact, and how much of it the model sees."""

    threshold_chars: int = 8000
    preview_chars: int = 200

    def apply(self, ctx: Context, text: str) -> str:
        """Call it at the end of the call's step, so that both are committed together."""
        if len(text) <= self.threshold_chars:
            return text
        ref = _keep(ctx, About("text/plain", len(text), is_text=True), text)
        return (
            f"[artifact {ref}: {len(text)} characters, of which the first follow. "
            f"Read more with {FETCH_TOOL}.]\n{text[: self.preview_chars]}"
        )


def keep_file(ctx: Context, media_type: str, data: bytes) -> str:
    """Stores `data`, and returns what the model is told in its place."""
    text = base64.b64encode(data).decode()
    ref = _keep(ctx, About(media_type, len(text), is_text=False), text)
    where = f" The user can download it at /artifacts/{ref}." if ctx.runtime.store else ""
    return f"[artifact {ref}: {media_type}, {len(data)} bytes.{where}]"


async def read_window(ctx: Context, ref: str, start: int, length: int) -> str:
    try:
        artifact = await _find(ctx, ref)
        about = artifact.about
        if not about.is_text:
            raise ToolError(f"{ref} is {about.media_type}, not text.", "invalid_arguments")
        if start >= about.length:
            raise ToolError(f"{ref} has only {about.length} characters.", "invalid_arguments")
        text = await artifact.window(start, start + length)
    except RefusedError as error:
        raise ToolError(error.message, "invalid_arguments") from None
    return f"[characters {start} to {start + len(text)} of {about.length}]\n{text}"


@dataclass(frozen=True, slots=True)
class _InMemory:
    about: About
    text: str

    async def window(self, start: int, stop: int) -> str:
        return self.text[start:stop]


def _in_memory(ctx: Context) -> dict[str, _InMemory]:
    return ctx.runtime.shared("artifacts", dict)


def _keep(ctx: Context, about: About, text: str) -> str:
    # The same on every attempt at the call, so that a repeat leaves no second copy.
    ref = f"art_{digest(f'{ctx.run.id} {ctx.path} {about.is_text}')[:24]}"
    if ctx.runtime.store is None:
        _in_memory(ctx)[ref] = _InMemory(about, text)
    else:
        chunks = (text[start : start + CHUNK_CHARS] for start in range(0, len(text), CHUNK_CHARS))
        ctx.effect("keep_artifact", ref, encode(about).decode(), *chunks)
    return ref


async def _find(ctx: Context, ref: str) -> artifacts.StoredArtifact | _InMemory:
    if store := ctx.runtime.store:
        return await artifacts.find(store, ctx.run.principal, ref)
    if ref not in _in_memory(ctx):
        raise artifacts.not_found(ref)
    return _in_memory(ctx)[ref]
