"""An agent's card. Clients of 1.0 and of 0.3 each find their own fields in it."""

from typing import Any

from stepfleet.codec import digest
from stepfleet.manifests.blocks.a2a import Capability
from stepfleet.manifests.schema import Manifest
from stepfleet.settings import Settings

INPUT_MODES = ("text/plain", "application/json")
IMAGE_MODES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def card_of(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    about, spec = manifest.metadata, manifest.spec
    url = f"{settings.public_url}/a2a/{about.name}"
    description = about.description or f"The agent {about.name}."
    skills = [
        {
            "id": each.id,
            "name": each.id,
            "description": each.description or description,
            "tags": about.tags or [each.id],
        }
        for each in spec.a2a.capabilities or [Capability(id=about.name)]
    ]

    options: list[list[str]] = [["bearer"]]
    if spec.auth.inbound.allow_anonymous and settings.anonymous:
        options.append([])  # no credential
    return {
        "name": about.name,
        "description": description,
        "version": about.version or digest(manifest.model_dump_json(exclude_unset=True))[:12],
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in ("1.0", "0.3")
        ],
        "capabilities": {"streaming": True, "pushNotifications": True},
        "defaultInputModes": [*INPUT_MODES, *IMAGE_MODES],
        "defaultOutputModes": ["application/json" if spec.output_schema else "text/plain"],
        "skills": skills,
        "securitySchemes": {
            "bearer": {
                "httpAuthSecurityScheme": {"scheme": "Bearer"},
                "type": "http",
                "scheme": "Bearer",
            }
        },
        "securityRequirements": [{"schemes": {name: {} for name in each}} for each in options],
        "security": [{name: [] for name in each} for each in options],
        "url": url,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
    }
