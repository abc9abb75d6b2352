"""From an A2A message to a run's input."""

from a2a import types
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from stepfleet.a2a.parts import bytes_of
from stepfleet.codec import encode_strict
from stepfleet.messages import image
from stepfleet.runs import InputMessage
from stepfleet_gateway.a2a.call import Call


def as_input(call: Call, message: types.Message) -> str | list[InputMessage]:
    if message.role != types.Role.ROLE_USER or not message.message_id:
        raise InvalidParamsError("A message needs a messageId, and the user's role.")
    texts, images = [], []
    for index, part in enumerate(message.parts):
        kind, media_type = part.WhichOneof("content"), part.media_type.lower()
        raw = _bytes_of(call, index) if kind == "raw" else b""
        try:
            if kind == "text":
                texts.append(part.text)
            elif kind == "data":
                texts.append(encode_strict(call.sent["message"]["parts"][index]["data"]).decode())
            elif kind and media_type.startswith("image/"):
                images.append(image(part.url or raw))
            elif kind == "raw" and media_type.startswith(("text/", "application/json")):
                texts.append(raw.decode("utf-8-sig"))
            else:
                raise ValueError("send text, data, or an image or text file with its media type")
        except ValueError as error:
            raise ContentTypeNotSupportedError(f"parts[{index}]: {error}.") from None
    text = "\n".join(texts)
    if images:
        return [InputMessage(role="user", content=text, images=images)]
    if not text:
        raise InvalidParamsError("A message needs a part that is not empty.")
    return text


def _bytes_of(call: Call, index: int) -> bytes:
    try:
        return bytes_of(call.sent["message"]["parts"][index], legacy=call.legacy)
    except ValueError:
        raise InvalidParamsError(f"The file in parts[{index}] is not base64.") from None
