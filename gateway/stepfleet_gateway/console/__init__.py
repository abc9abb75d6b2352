"""The web console: public static files, which call the HTTP API with the user's own key."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy to make a trusted type, the browser refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # or an upgrade would mix old modules with new
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def install(api: FastAPI) -> None:
    # The addresses are relative, so they hold behind a proxy that adds a prefix or TLS.
    _redirect(api, "/", "console/")
    _redirect(api, "/console", "console/")
    # FastAPI's own page would run a CDN's script on the origin that holds the user's key.
    _redirect(api, "/docs", "console/#/api")
    api.mount("/console", _Files(directory=Path(__file__).with_name("static"), html=True))


def _redirect(api: FastAPI, path: str, target: str) -> None:
    async def redirect(_: Request) -> Response:
        return RedirectResponse(target)

    api.add_route(path, redirect, include_in_schema=False)
