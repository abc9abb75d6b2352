"""From a tool's result, of any kind, to the text that the model sees."""

import re

from mcp import types

from stepfleet.codec import encode, from_base64
from stepfleet.engine.context import Context
from stepfleet.tools.artifacts import keep_file

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}", re.ASCII)
_UNKNOWN = "application/octet-stream"


def result_text(ctx: Context, result: types.CallToolResult) -> str:
    """Binary parts become artifacts."""
    parts = [_part(ctx.child(str(index)), part) for index, part in enumerate(result.content)]
    # A server that gives both is meant to say the same in each.
    has_text = any(isinstance(part, types.TextContent) for part in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(encode(result.structured_content).decode())
    return "\n".join(parts)


def _part(ctx: Context, part: types.ContentBlock) -> str:
    match part:
        case types.TextContent():
            return part.text
        case types.ImageContent() | types.AudioContent():
            return _file(ctx, part.mime_type, part.data)
        case types.ResourceLink():
            about = filter(None, (part.name, part.mime_type, part.description))
            return f"[resource {part.uri}: {', '.join(about)}]"
    resource = part.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return f"[resource {resource.uri}] {_file(ctx, resource.mime_type, resource.blob)}"


def _file(ctx: Context, media_type: str | None, data: str) -> str:
    # It becomes a header when the artifact is downloaded.
    known = _MEDIA_TYPE.match(media_type or "")
    try:
        return keep_file(ctx, known[0] if known else _UNKNOWN, from_base64(data))
    except ValueError:
        return "[a file that is not valid base64]"
