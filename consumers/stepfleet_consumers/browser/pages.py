"""Loads a page, waits until it has settled, and reads it in the way that the op names."""

import asyncio
import base64
import time
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, Page, Request, Response

from stepfleet.codec import encode
from stepfleet.errors import RefusedError, as_text
from stepfleet.tools.remote.ops import PageOptions, Visit
from stepfleet_consumers.browser.proxy import Proxy
from stepfleet_consumers.tool_service import failure

MAX_CHARS = 10_000_000
MAX_SCREENSHOT_HEIGHT = 16_000
QUIET_SECONDS = 0.06
SETTLE_SECONDS = 3
"""Some pages poll for ever."""

_HTML = "() => document.documentElement.outerHTML"
_TEXT = "() => (document.body ?? document.documentElement).innerText ?? ''"
_LINKS = """() => JSON.stringify([...new Set([...document.links].map(link => link.href))]
    .filter(href => /^https?:/.test(href)))"""


class Loading:
    """Follows a page's requests, including the redirects that its scripts make."""

    def __init__(self, page: Page, proxy: Proxy) -> None:
        self._page = page
        self._proxy = proxy
        self._pending: set[Request] = set()
        self._changed_at = 0.0
        self._problem: RefusedError | None = None
        page.on("request", self._started)
        page.on("response", self._answered)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._failed)

    async def open(self, visit: Visit) -> None:
        options = visit.options
        if (size := (options.width, options.height)) != (1280, 720):
            await self._page.set_viewport_size({"width": size[0], "height": size[1]})
        try:
            await self._page.goto(visit.url, wait_until="domcontentloaded")
        except Error:
            if not self._problem:
                raise
        if options.wait_for and not self._problem:
            await self._page.wait_for_selector(f"css={options.wait_for}", state="attached")
        self._changed_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                while self._pending or time.monotonic() - self._changed_at < QUIET_SECONDS:
                    await asyncio.sleep(0.01)
        self.check()

    def check(self) -> None:
        if self._problem:
            raise self._problem

    def _started(self, request: Request) -> None:
        self._pending.add(request)

    def _ended(self, request: Request) -> None:
        self._pending.discard(request)
        self._changed_at = time.monotonic()

    def _answered(self, response: Response) -> None:
        if self._is_the_page(response.request):
            reason = f"The page answered with HTTP status {response.status}."
            self._problem = failure("provider_error", reason) if response.status >= 400 else None

    def _failed(self, request: Request) -> None:
        self._ended(request)
        if self._is_the_page(request) and request.failure != "net::ERR_ABORTED":
            url = urlsplit(request.url)
            target = (url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
            code = "permission_denied" if "UNSAFE" in (request.failure or "") else "provider_error"
            known = self._proxy.failures.get(target) if "SOCKS" in (request.failure or "") else None
            unknown = code, f"The page did not load: {request.failure}."
            self._problem = self._problem or failure(*known or unknown)

    def _is_the_page(self, request: Request) -> bool:
        try:
            return request.is_navigation_request() and request.frame == self._page.main_frame
        except Error:  # a pop-up's first request has no frame yet
            return False


async def read(page: Page, op: str, options: PageOptions) -> str:
    if op == "links":
        return await _evaluate(page, _LINKS)
    if op == "pdf":
        return f"data:application/pdf;base64,{_base64(await page.pdf(print_background=True))}"
    if op == "screenshot":
        return f"data:image/png;base64,{await _screenshot(page, options)}"
    html = await _evaluate(page, _TEXT if options.text else _HTML)
    if op == "content":
        return html
    return encode({"html": html, "screenshot_base64": await _screenshot(page, options)}).decode()


async def _evaluate(page: Page, function: str) -> str:
    # Cut in the page, so that a huge one is never copied out.
    text = await page.evaluate(f"({function})().slice(0, {MAX_CHARS + 1})")
    if not isinstance(text, str) or len(text) > MAX_CHARS:
        raise failure("resource_limit", f"The page is over {MAX_CHARS} characters.")
    return as_text(text)


async def _screenshot(page: Page, options: PageOptions) -> str:
    return _base64(
        await page.screenshot(
            full_page=options.full_page,
            clip={"x": 0, "y": 0, "width": options.width, "height": MAX_SCREENSHOT_HEIGHT},
        )
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
