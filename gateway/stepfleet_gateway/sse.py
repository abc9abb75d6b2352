"""Server-sent events, as every protocol here sends them."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from fastapi.responses import StreamingResponse

from stepfleet.codec import encode_strict
from stepfleet.events import Event

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b": heartbeat\n\n"
RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {MEDIA_TYPE: {}}}}

_UNBUFFERED = {"cache-control": "no-store", "x-accel-buffering": "no"}


def response(frames: AsyncIterator[bytes], headers: Mapping[str, str] = {}) -> StreamingResponse:
    return StreamingResponse(frames, headers={**_UNBUFFERED, **headers}, media_type=MEDIA_TYPE)


def frame(value: Any) -> bytes:
    return b"data: %b\n\n" % encode_strict(value)


def event_frames(events: list[Event]) -> bytes:
    frames = (b"id: %d\ndata: %b\n\n" % (event.id, encode_strict(event)) for event in events)
    return b"".join(frames) or HEARTBEAT
