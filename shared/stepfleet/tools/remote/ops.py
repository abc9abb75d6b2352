"""The ops of the sandbox and the browser. Models are shown these, and the services enforce them."""

from typing import Literal

from pydantic import Field

from stepfleet.validation import Strict

MAX_FILE_BYTES = 8 << 20
MAX_ANSWER_BYTES = 64 << 20
DEFAULT_TIMEOUT_MS = 60_000

THREAD_HEADER = "x-stepfleet-thread"
"""Differs when a thread is deleted and its id used again, which starts a new session."""


class _Command(Strict):
    command: str = Field(min_length=1, max_length=30_000, pattern=r"^[^\x00]*$")
    """A shell command. It starts in /workspace."""


class _File(Strict):
    path: str = Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")
    """Relative to /workspace."""


class _Process(Strict):
    process_id: str = Field(max_length=64)
    """From process_start."""


class Exec(_Command):
    """Run a shell command in a Linux sandbox with no network, and get its output. Files in
    /workspace last for the conversation. Processes that the command leaves behind are stopped."""


class WriteFile(_File):
    """Write a file in the sandbox's workspace, making its folders."""

    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"


class ReadFile(_File):
    """Read a file in the sandbox's workspace."""


class DeleteFile(_File):
    """Delete a file or an empty folder in the sandbox's workspace."""


class ProcessStart(_Command):
    """Start a long-running command in the sandbox, such as a server, and get its process_id."""


class ProcessStatus(_Process):
    """Whether a process in the sandbox still runs, with its latest output."""


class ProcessKill(_Process):
    """Stop a process in the sandbox."""


class ExposePort(Strict):
    """Get a temporary URL at which the user can open an HTTP server that runs in the sandbox.
    The URL has a path, so pages must use relative links."""

    port: int = Field(ge=1, le=65_535)


SANDBOX_OPS: dict[str, type[Strict]] = {
    "exec": Exec,
    "write_file": WriteFile,
    "read_file": ReadFile,
    "delete_file": DeleteFile,
    "process_start": ProcessStart,
    "process_status": ProcessStatus,
    "process_kill": ProcessKill,
    "expose_port": ExposePort,
}

BrowserOp = Literal["content", "links", "snapshot", "screenshot", "pdf", "json"]

BROWSER_OPS: dict[str, str] = {
    "content": "Open a web page in a browser and get its HTML, after its scripts have run.",
    "links": "Open a web page in a browser and list its links.",
    "snapshot": "Open a web page in a browser and get its HTML and a screenshot.",
    "screenshot": "Take a screenshot of a web page.",
    "pdf": "Print a web page as a PDF.",
    "json": "Fetch JSON from a URL.",
}


class PageOptions(Strict):
    wait_for: str | None = Field(None, max_length=1000)
    """A CSS selector to wait for, on a page that fills in late."""
    text: bool = False
    """Give the visible text in place of HTML."""
    full_page: bool = False
    """A screenshot shows the whole page, not only the window."""
    width: int = Field(1280, ge=200, le=4000)
    height: int = Field(720, ge=200, le=4000)


class Visit(Strict):
    url: str
    options: PageOptions = PageOptions()
