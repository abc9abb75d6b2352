"""Published agents, and clients for them."""

import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

from tests.support.fleet import manifest
from tests.support.waiting import until

PUBLISH = {"publish": True}
DESK = manifest(
    "desk",
    tools=["lookup", "pay"],
    a2a=PUBLISH,
    policies=[{"id": "staff", "tools": ["lookup"], "required_scopes": ["orders"]}],
    approvals=[{"id": "money", "tools": ["pay"]}],
)


async def a2a_client(url, key, version="1.0", **config):
    """Speaks this version to this gateway, whichever the card prefers."""
    http = httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60, verify=False)
    card = await A2ACardResolver(http, url).get_agent_card()
    [interface] = [each for each in card.supported_interfaces if each.protocol_version == version]
    chosen = types.AgentInterface(url=url, protocol_binding=interface.protocol_binding)
    chosen.protocol_version = version
    card.ClearField("supported_interfaces")
    card.supported_interfaces.append(chosen)
    http.headers["a2a-version"] = version
    return ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)


def message(text=None, parts=(), **fields):
    fields = {"message_id": uuid.uuid4().hex, "role": types.Role.ROLE_USER, **fields}
    said = types.Message(parts=parts or [types.Part(text=text)], **fields)
    return types.SendMessageRequest(message=said)


def decide(fleet, run_id, status="approved"):
    [waiting] = until(lambda: fleet.get(run_id)["waiting_on"], what="an approval")
    path = f"/approvals/{waiting['approval_id']}/decide"
    approver = fleet.client(fleet.new_key(subject="approver"))
    approver.post(path, json={"status": status}).raise_for_status()
