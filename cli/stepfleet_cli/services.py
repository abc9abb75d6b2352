"""Commands that run one service in the foreground."""

import socket
import sys
from importlib.util import find_spec
from typing import Literal

from stepfleet_cli import project


def gateway(*, host: str = "127.0.0.1", port: int = 8000, fd: int | None = None) -> None:
    """Serve the HTTP API.

    Args:
        host: The address to listen on.
        port: The port to listen on.
        fd: An inherited socket that already listens, in place of the address and port.
    """
    from stepfleet_gateway.main import serve

    serve(project.settings(), host, port, fd)


def worker() -> None:
    """Advance runs. Start more workers to go faster."""
    from stepfleet_workers.main import serve

    serve(project.settings())


def consumer(*bindings: str) -> None:
    """Serve the jobs of queue tools.

    Args:
        bindings: The bindings to serve. By default, those of every @app.consumer.
    """
    from stepfleet_consumers.main import serve

    serve(project.settings(), bindings)


def cron() -> None:
    """Perform the periodic duties."""
    from stepfleet_cron.main import serve

    serve(project.settings())


def sandbox(*, host: str = "127.0.0.1", port: int = 8100) -> None:
    """Run agents' commands, isolated by bubblewrap.

    Args:
        host: The address to listen on.
        port: The port to listen on.
    """
    from stepfleet_consumers.sandbox.main import serve

    serve(project.settings(), host, port)


def browser(*, host: str = "127.0.0.1", port: int = 8200) -> None:
    """Open web pages for agents, in Chromium.

    Args:
        host: The address to listen on.
        port: The port to listen on.
    """
    from stepfleet.errors import ConfigError

    if not find_spec("playwright"):
        raise ConfigError("The browser needs an extra: install `stepfleet[browser]`.")
    from stepfleet_consumers.browser.main import serve

    serve(project.settings(), host, port)


def health(service: Literal["worker", "consumer", "cron"], /) -> None:
    """Exit with 0 if a service on this host is making progress.

    Args:
        service: The kind of service.
    """
    from stepfleet.store import presence

    here = (service, socket.gethostname())
    if not any((m.service, m.host) == here for m in project.with_store(presence.members)):
        sys.exit(f"No {service} on this host is making progress.")
    print("ok")
