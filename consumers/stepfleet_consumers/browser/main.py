"""The browser process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web
from playwright.async_api import Error, async_playwright

from stepfleet.addresses import AddressGuard, BlockedAddressError
from stepfleet.codec import decode
from stepfleet.errors import suggest
from stepfleet.outbound import Outbound
from stepfleet.service import every
from stepfleet.settings import Settings
from stepfleet.tools.remote.ops import BROWSER_OPS, Visit
from stepfleet_consumers import tool_service
from stepfleet_consumers.browser import pages
from stepfleet_consumers.browser.chromium import Chromium
from stepfleet_consumers.sessions import Sessions
from stepfleet_consumers.tool_service import Call, failure, parse


class BrowserCall(Call, Visit):
    pass


class BrowserService:
    def __init__(self, settings: Settings, chromium: Chromium, guard: AddressGuard) -> None:
        self._settings = own = settings.browser
        self._guard = guard
        self.outbound = Outbound(guard)
        self.contexts = Sessions(chromium.new_context, own.max_sessions, own.idle_seconds)

    async def call(self, request: web.Request) -> web.Response:
        if (op := request.match_info["op"]) not in BROWSER_OPS:
            reason = f"The browser has no op {op[:100]!r}. {suggest(op, BROWSER_OPS)}"
            raise failure("invalid_arguments", reason)
        call = parse(BrowserCall, await request.read())
        call.url = call.url.strip().replace(" ", "%20")
        seconds = min(call.timeout_ms / 1000, self._settings.max_seconds)
        try:
            self._guard.check_url(call.url)
            async with asyncio.timeout(seconds):
                if op == "json":
                    text = await self._fetch_json(call.url)
                else:
                    text = await self._render(call.key(request), op, call)
        except BlockedAddressError as error:
            raise failure("permission_denied", error.message) from None
        except TimeoutError:
            raise failure("timeout", f"The page was not ready within {seconds:g} s.") from None
        except (Error, aiohttp.ClientError) as error:
            raise failure("provider_error", str(error).partition("\n")[0][:500]) from None
        is_json = op in ("json", "links", "snapshot")
        return web.Response(text=text, content_type="application/json" if is_json else "text/plain")

    async def _render(self, key: str, op: str, visit: Visit) -> str:
        async with self.contexts.use(key) as context, context.page() as page:
            loading = pages.Loading(page, context.proxy)
            await loading.open(visit)
            try:
                return await pages.read(page, op, visit.options)
            finally:
                loading.check()  # it may have moved on while it was read

    async def _fetch_json(self, url: str) -> str:
        body = bytearray()
        async with self.outbound.session.get(url, headers={"accept": "application/json"}) as answer:
            if answer.status >= 400:
                raise failure("provider_error", f"The URL answered HTTP status {answer.status}.")
            async for chunk in answer.content.iter_any():
                body += chunk
                if len(body) > pages.MAX_CHARS:
                    raise failure("resource_limit", f"The answer is over {pages.MAX_CHARS} bytes.")
        try:
            decode(text := body.decode("utf-8-sig"))
        except ValueError as error:
            raise failure("provider_error", f"The answer is not JSON: {error}.") from None
        return text


@asynccontextmanager
async def open_api(settings: Settings) -> AsyncIterator[web.Application]:
    token = tool_service.service_token(settings)
    guard = AddressGuard(settings.outbound.allow_hosts, plain_http=True)
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        chromium = Chromium(playwright, settings.browser.chromium, guard)
        await chromium.start()
        stack.push_async_callback(chromium.close)
        service = BrowserService(settings, chromium, guard)
        stack.push_async_callback(service.outbound.aclose)
        stack.push_async_callback(service.contexts.close)
        pause = min(settings.browser.idle_seconds, 30)
        stack.callback(asyncio.create_task(every(pause, service.contexts.close_idle)).cancel)
        api = tool_service.new_api()
        api.router.add_post("/{op}", tool_service.for_workers(token, service.call))
        yield api


def serve(settings: Settings, host: str, port: int) -> None:
    tool_service.serve("browser", open_api, settings, host, port)
