"""Notices edits to the project, and tries them out before `stepfleet dev` takes them."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

from stepfleet.codec import decode, encode
from stepfleet.errors import ConfigError, StepfleetError
from stepfleet.settings import ENV_FILE, SETTINGS_FILE
from stepfleet_cli.dev_imports import module_name, names_in_use

POLL_SECONDS = 0.25
TRIAL_SECONDS = 60

_SKIPPED = ("__pycache__", "node_modules")


class Edits:
    """Polls, since a file system's watch would wake for each of Redis's writes in the folder."""

    def __init__(self) -> None:
        self._seen = _stamps()

    async def next(self) -> list[Path]:
        """Returns once files have changed and then kept still."""
        latest = self._seen
        while True:
            await asyncio.sleep(POLL_SECONDS)
            before, latest = latest, await asyncio.to_thread(_stamps)
            if latest == before != self._seen:
                break
        changed = sorted({path for path, _ in latest.items() ^ self._seen.items()})
        self._seen = latest
        for path in changed:
            _forget_compiled(path)
        return changed


def _forget_compiled(path: Path) -> None:
    """Python would take an edit of the same size, in the same second, for no edit."""
    if path.suffix == ".py":
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()


def _stamps() -> dict[Path, tuple[int, int]]:
    stamps = {}
    for path in (SETTINGS_FILE, ENV_FILE, *Path("agents").glob("[!.]*"), *_sources()):
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_mtime_ns, status.st_size
    return stamps


def _sources() -> Iterator[Path]:
    for folder, folders, names in os.walk("."):
        folders[:] = [name for name in folders if _may_hold_sources(Path(folder, name))]
        yield from (Path(folder, n) for n in names if n.endswith(".py") and not n.startswith("."))


def _may_hold_sources(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED:
        return False
    return not any(os.access(folder / mark, os.F_OK) for mark in ("pyvenv.cfg", "conda-meta"))


@dataclass(frozen=True)
class TriedApp:
    has_consumers: bool
    modules: list[str]

    def uses(self, path: Path) -> bool:
        return path.suffix != ".py" or module_name(path) in self.modules


async def try_app() -> TriedApp:
    """Loads the app in a new process."""
    pipe = asyncio.subprocess.PIPE
    trial = await asyncio.create_subprocess_exec(
        sys.executable, "-Pm", __name__, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(TRIAL_SECONDS):
            answer, errors = await trial.communicate()
    except TimeoutError:
        raise ConfigError(f"The app did not load in {TRIAL_SECONDS} s.") from None
    finally:
        with suppress(ProcessLookupError):
            trial.kill()
    if trial.returncode:
        raise ConfigError(errors.decode(errors="replace").strip() or "The app exits as it loads.")
    return TriedApp(**decode(answer.splitlines()[-1]))  # the app may have printed before


def _load_app() -> None:
    from stepfleet.project import load_app
    from stepfleet_cli import project
    from stepfleet_cli.terminal import fault_in_app

    try:
        app = load_app(settings := project.settings())
    except StepfleetError as error:
        sys.exit(error.message)
    except Exception as error:
        sys.exit(fault_in_app(error))
    words = [word for each in settings.mcp_commands.values() for word in each.command]
    tried = TriedApp(bool(app.consumers), sorted(names_in_use(_sources(), words)))
    print("\n" + encode(tried).decode(), file=sys.__stdout__, flush=True)
    os._exit(0)  # the app may have started threads


if __name__ == "__main__":
    _load_app()
