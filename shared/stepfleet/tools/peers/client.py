"""The three things that we ask of a peer, through the SDK. Importing this loads the SDK."""

import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx
from a2a import types
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.client.errors import A2AClientError
from a2a.utils.errors import A2AError, InternalError, TaskNotCancelableError, TaskNotFoundError

from stepfleet.a2a.parts import bytes_of
from stepfleet.a2a.tasks import Json
from stepfleet.codec import encode_strict
from stepfleet.errors import ToolError
from stepfleet.tools.exchange import UnclearError
from stepfleet.tools.peers.address import Asker, PeerAddress
from stepfleet.tools.peers.report import Report
from stepfleet.tools.peers.transport import PeerTransport

CARD_SECONDS = 60
MAX_REASON_CHARS = 2000


class PeerClient:
    def __init__(self, address: PeerAddress) -> None:
        self._address = address
        self._card = types.AgentCard()
        self._card_expires = 0.0

    async def send(self, asker: Asker, message_id: str, text: str) -> Report:
        message = types.Message(
            message_id=message_id, role=types.Role.ROLE_USER, parts=[types.Part(text=text)]
        )
        async with self._open(asker) as (client, result):
            request = types.SendMessageRequest(message=message)
            [response] = [each async for each in client.send_message(request)]
            if response.HasField("task"):
                return _report(response.task, (sent := result()).get("task", sent))
            if not response.HasField("message"):
                raise ValueError("it holds neither a task nor a message")
            said = (sent := result()).get("message", sent)
            return Report("", "completed", _text(response.message, said))

    async def get(self, asker: Asker, task_id: str) -> Report:
        async with self._open(asker) as (client, result):
            return _report(await client.get_task(types.GetTaskRequest(id=task_id)), result())

    async def cancel(self, asker: Asker, task_id: str) -> bool:
        """Whether the peer confirms it. A task that has ended, or is gone, is no error."""
        async with self._open(asker) as (client, result):
            with suppress(TaskNotCancelableError, TaskNotFoundError):
                task = await client.cancel_task(types.CancelTaskRequest(id=task_id))
                return _report(task, result()).state == "canceled"
        return False

    @asynccontextmanager
    async def _open(self, asker: Asker) -> AsyncIterator[tuple[Client, Callable[[], Json]]]:
        """A client, and its last result as JSON. Whatever goes wrong inside is a `ToolError`."""
        transport = PeerTransport(asker, self._address)
        # The SDK writes into the client that it is given. Connections are pooled beneath it.
        http = httpx.AsyncClient(transport=transport, trust_env=False)
        client = await self._for_card(http)
        try:
            yield client, lambda: json.loads(transport.last_answer)["result"]
        except ToolError:
            raise
        except Exception as error:
            reason = str(error)[:MAX_REASON_CHARS]
            if not isinstance(error, A2AError):
                raise UnclearError(f"The peer's answer is not A2A: {reason}") from None
            kind = UnclearError if isinstance(error, A2AClientError | InternalError) else ToolError
            raise kind(f"The peer answered with an error: {reason}") from None

    async def _for_card(self, http: httpx.AsyncClient) -> Client:
        config = ClientConfig(httpx_client=http, streaming=False, polling=True)
        try:
            if time.monotonic() < self._card_expires:
                return ClientFactory(config).create(self._card)
            card = parse_agent_card((await http.get(self._address.card_url)).json())
            client = ClientFactory(config).create(card)
        except ToolError as error:  # however it failed, the peer was asked nothing
            raise ToolError(f"No agent card. {error.message}", error.code) from None
        except Exception as error:
            reason = str(error)[:MAX_REASON_CHARS]
            raise ToolError(f"The peer has no card for A2A over JSON-RPC: {reason}") from None
        self._card, self._card_expires = card, time.monotonic() + CARD_SECONDS
        return client


def _report(task: types.Task, sent: Json) -> Report:
    state = types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
    if not task.id or state == "unspecified":
        raise ValueError("a task needs an id and a state")
    said = task.status.message
    if state == "input_required" and "approvals" in said.metadata:
        state = "awaiting_approval"
    text = _text(said, sent["status"].get("message"))
    if state == "completed":
        answers = map(_text, task.artifacts, sent.get("artifacts") or (), strict=True)
        history = zip(task.history, sent.get("history") or (), strict=True)
        replies = [pair for pair in history if pair[0].role == types.Role.ROLE_AGENT]
        text = "\n\n".join(answers) or text or (_text(*replies[-1]) if replies else "")
    return Report(task.id, state, text)


def _text(holder: types.Message | types.Artifact, sent: Json) -> str:
    """Parts of text are joined as they are, since a peer may have streamed them."""
    return "".join(
        _part_text(each, sent["parts"][i]) for i, each in enumerate(holder.parts)
    ).strip()


def _part_text(part: types.Part, sent: Json) -> str:
    match part.WhichOneof("content"):
        case "text":
            return str(part.text)
        case "data":
            return f"\n{encode_strict(sent['data']).decode()}\n"
        case "raw" if part.media_type.startswith("text/"):
            try:
                return f"\n{bytes_of(sent, legacy='raw' not in sent).decode(errors='replace')}\n"
            except ValueError:
                return "\n[a file that is not valid base64]\n"
    where = part.url or f"{len(part.raw)} bytes, not shown"
    return f"\n[file {part.filename} {part.media_type}: {where}]\n"
