"""The Redis of `stepfleet dev`."""

import shutil
from pathlib import Path

from stepfleet.errors import ConfigError

MAX_MEMORY = "2gb"
LOG_FILE = "redis.log"


def redis_command(data: Path, socket: Path) -> list[str]:
    """Opens no port. The socket's folder keeps other users out."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise ConfigError(
            "Neither redis-server nor valkey-server is on PATH. Install one:\n"
            "  sudo apt-get install redis-server            (Debian, Ubuntu)\n"
            "  brew install redis                           (macOS)\n"
            "  conda install -c conda-forge redis-server"
        )
    options = {
        "port": "0",
        "unixsocket": str(socket),
        "unixsocketperm": "600",
        "dir": str(data.resolve()),
        "save": "",
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory": MAX_MEMORY,
        "maxmemory-policy": "noeviction",
        "logfile": LOG_FILE,
    }
    return [program, *(part for name, value in options.items() for part in (f"--{name}", value))]
