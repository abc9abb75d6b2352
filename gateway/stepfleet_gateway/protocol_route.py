"""For protocols whose clients show an error only if it has that protocol's shape."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from stepfleet.errors import RefusedError
from stepfleet_gateway.problems import as_refusal


class ProtocolRoute(APIRoute):
    """Covers the route's dependencies too, and so a refused credential."""

    def refuse(self, refusal: RefusedError) -> Response:
        raise NotImplementedError

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except Exception as error:
                return self.refuse(as_refusal(error))

        return handle_or_refuse
