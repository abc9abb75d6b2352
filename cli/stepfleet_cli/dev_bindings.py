"""The sandboxes and browsers that `stepfleet dev` starts for the project's manifests."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stepfleet.errors import ConfigError
from stepfleet.manifests.files import SUFFIXES, read_manifest
from stepfleet.settings import Settings
from stepfleet.settings.tools import Binding


@dataclass(frozen=True)
class LocalServices:
    ports: dict[str, int]
    """By the command that serves each."""
    bindings: dict[str, Binding]
    """Those of the settings, with the ones that these services fill."""


def plan(settings: Settings) -> LocalServices:
    """A binding is served if the settings lack it, or put it on a free loopback port."""
    ports: dict[str, int] = {}
    bindings = dict(settings.bindings)
    for name, command in bound().items():
        binding = bindings.get(name, Binding(url="http://127.0.0.1:0"))
        url = urlsplit(binding.url)
        if binding.url != f"http://127.0.0.1:{url.port}" or binding.credential:
            continue
        with suppress(OSError), socket.create_server(("127.0.0.1", url.port or 0)) as free:
            port = ports.setdefault(command, free.getsockname()[1])
            bindings[name] = binding.model_copy(update={"url": f"http://127.0.0.1:{port}"})
    return LocalServices(ports, bindings)


def bound() -> dict[str, str]:
    """The bindings that the manifests name, each with the command that serves it."""
    found: dict[str, str] = {}
    for path in sorted(Path("agents").glob("*")):
        if path.suffix.lower() in SUFFIXES:
            with suppress(ConfigError):  # the gateway reports it
                spec = read_manifest(path).spec
                found |= {tool.binding: "sandbox" for tool in spec.sandboxes}
                found |= {tool.binding: "browser" for tool in spec.browser_tools}
    return found
