"""Downloading artifacts."""

import mimetypes

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from stepfleet.store import artifacts
from stepfleet_gateway.auth import OneRunReader
from stepfleet_gateway.gateway import Gateway

router = APIRouter(tags=["artifacts"])

# Tools and models write the content, so no type that can hold a script is passed on.
_INERT = ("text/plain", "application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp")
_OPAQUE = "application/octet-stream"


@router.get("/artifacts/{ref}", response_class=StreamingResponse)
async def download_artifact(request: Request, caller: OneRunReader, ref: str) -> StreamingResponse:
    """A tool's large or binary result, as a file that a browser saves and does not run."""
    artifact = await artifacts.find(Gateway.of(request).store, caller, ref)
    media_type = artifact.about.media_type if artifact.about.media_type in _INERT else _OPAQUE
    file_name = ref + (mimetypes.guess_extension(media_type) or "")
    headers = {
        "content-disposition": f'attachment; filename="{file_name}"',
        "content-security-policy": "sandbox; default-src 'none'",
        "x-content-type-options": "nosniff",
        "cache-control": "private, no-store",
    }
    return StreamingResponse(artifact.content(), headers=headers, media_type=media_type)
