"""One Chromium, and in it a context for each conversation."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from playwright.async_api import Browser, BrowserContext, Error, Page, Playwright

from stepfleet.addresses import AddressGuard
from stepfleet.errors import ConfigError
from stepfleet_consumers.browser.proxy import Proxy
from stepfleet_consumers.tool_service import failure

MAX_PAGES = 4
"""For each context. Further calls wait."""

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_MAC_PROGRAM = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_FLAGS = [
    # Nothing may go around the proxy: no look-ups, and no UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--js-flags=--max-old-space-size=512",
    "--disable-gpu",
]
_NOT_EVEN_LOOPBACK = "<-loopback>"
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")


class Context:
    """The cookies and storage of one conversation."""

    def __init__(self, context: BrowserContext, proxy: Proxy) -> None:
        self._context = context
        self._places = asyncio.Semaphore(MAX_PAGES)
        self._chores: set[asyncio.Task[None]] = set()
        self._spare: asyncio.Task[Page] | None = None
        self._closed = asyncio.Event()
        self.proxy = proxy
        context.on("close", lambda _: self._closed.set())

    @property
    def alive(self) -> bool:
        return not self._closed.is_set()

    @asynccontextmanager
    async def page(self) -> AsyncIterator[Page]:
        """A new page, so that no script outlasts its call."""
        async with self._places:
            opening, self._spare = self._spare or asyncio.create_task(self._new_page()), None
            try:
                yield await asyncio.shield(opening)
            finally:
                self._chores.add(chore := asyncio.create_task(self._replace(opening)))
                chore.add_done_callback(self._chores.discard)

    async def close(self) -> None:
        self._closed.set()
        with suppress(Error):
            await self._context.close()
        waiting = [*self._chores, *filter(None, [self._spare])]
        await asyncio.gather(*waiting, return_exceptions=True)
        self.proxy.close()

    async def _new_page(self) -> Page:
        page = await self._unless_closed(self._context.new_page())
        page.on("popup", _close)
        return page

    async def _replace(self, opening: asyncio.Task[Page]) -> None:
        with suppress(Error):
            await self._unless_closed((await opening).close())
        if self.alive and not self._spare:  # opening a page is the slow part of a call
            self._spare = asyncio.create_task(self._new_page())

    async def _unless_closed[T](self, call: Awaitable[T]) -> T:
        """Playwright may never answer a call that is under way when its context or browser ends."""
        calling, closing = asyncio.ensure_future(call), asyncio.create_task(self._closed.wait())
        await asyncio.wait([calling, closing], return_when=asyncio.FIRST_COMPLETED)
        closing.cancel()
        if calling.cancel():
            raise Error("The browser has closed.")
        return calling.result()


class Chromium:
    def __init__(self, playwright: Playwright, program: str | None, guard: AddressGuard) -> None:
        names = [program] if program else [*PROGRAMS, _MAC_PROGRAM]
        self._program = next(filter(None, map(shutil.which, names)), None)
        if self._program is None:
            raise ConfigError(
                "Chromium was not found. Install it (`apt install chromium`), "
                "or set `chromium` under [browser] to its path."
            )
        self._playwright = playwright
        self._guard = guard
        self._dead_end = Proxy(None)
        self._launching = asyncio.Lock()

    async def start(self) -> None:
        await self._dead_end.start()
        try:
            self._browser = await self._launch()
        except Error as error:
            self._dead_end.close()
            raise ConfigError(f"Chromium did not start: {error.message[:2000]}") from None

    async def new_context(self, _: str) -> Context:
        proxy = Proxy(self._guard)
        await proxy.start()
        try:
            async with self._launching:
                if not self._browser.is_connected():
                    self._browser = await self._launch()
            context = await self._browser.new_context(
                proxy={"server": proxy.url, "bypass": _NOT_EVEN_LOOPBACK},
                accept_downloads=False,
                service_workers="block",
            )
        except Error as error:
            proxy.close()
            raise failure("transport_unavailable", error.message.partition("\n")[0]) from None
        context.set_default_timeout(0)  # each call has a deadline of its own
        return Context(context, proxy)

    async def close(self) -> None:
        self._dead_end.close()
        with suppress(Exception):  # Ctrl-C reaches Playwright's driver too
            await self._browser.close()

    async def _launch(self) -> Browser:
        return await self._playwright.chromium.launch(
            executable_path=self._program,
            args=_FLAGS,
            proxy={"server": self._dead_end.url, "bypass": _NOT_EVEN_LOOPBACK},
            chromium_sandbox=os.geteuid() != 0,  # as root it does not start with its sandbox
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        )


async def _close(popup: Page) -> None:
    with suppress(Error):
        await popup.close()
