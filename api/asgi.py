"""The fast path: the agents' endpoints, without Django's per-request thread hops.

They need no session, CSRF check or request signal, which cost several times what the rest of a
call does. So this builds the request and awaits the view. All else goes to Django's handler.
"""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from django.urls import Resolver404, ResolverMatch, get_resolver

from api import urls
from api.request import ClientDisconnected, LazyRequest, Message, Receive, Send
from api.responses import send_response
from api.views import reply
from gateway import outcomes, process
from gateway.calls import pubsub
from gateway.outcomes import Code
from runtime import background
from runtime.errors import ConfigError


class FastPath:
    def __init__(self, console: Callable[[LazyRequest, Send], Awaitable[None]]) -> None:
        self._console = console
        self._resolver = get_resolver(urls.__name__)
        routes = {f"/{route.pattern}": route.callback for route in urls.urlpatterns}
        self._plain_routes: dict[str, Any] = {p: view for p, view in routes.items() if "<" not in p}
        # Under these paths, a malformed id gets a JSON 404 and not the console's HTML page.
        self._folders = tuple({p.partition("<")[0] for p in routes if "<" in p})

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await _lifespan(receive, send)
        try:
            request = LazyRequest(scope, receive)
        except (LookupError, ValueError):
            bad = outcomes.failure(Code.BAD_REQUEST, "The request's headers are not valid.")
            return await send_response(reply(bad), receive, send)
        try:
            view, captured = self._plain_routes.get(request.path), {}
            if view is None and (found := self._resolve(request.path)):
                view, _, captured = found
            if view:
                # Nothing listens for a disconnect here, so a caller that leaves aborts nothing.
                response = await view.cls().dispatch(request, **captured)
            elif request.path.startswith(self._folders):
                response = reply(outcomes.failure(Code.NOT_FOUND, "There is nothing here."))
            else:
                return await self._console(request, send)
            return await send_response(response, receive, send)
        except ClientDisconnected:
            return None

    def _resolve(self, path: str) -> ResolverMatch | None:
        try:
            return self._resolver.resolve(path.removesuffix("/"))
        except Resolver404:
            return None


async def _lifespan(receive: Receive, send: Send) -> None:
    await receive()
    try:
        async with process.running(pubsub.keep_listening):
            _watch_stop_signals()
            await send({"type": "lifespan.startup.complete"})
            await receive()
    except ConfigError as error:
        return await send({"type": "lifespan.startup.failed", "message": str(error)})
    return await send({"type": "lifespan.shutdown.complete"})


def _watch_stop_signals() -> None:
    """Uvicorn reports a shutdown only after all requests have ended, so long polls need this."""
    loop = asyncio.get_running_loop()

    def on_signal(servers_handler: Any, *arguments: Any) -> None:
        loop.call_soon_threadsafe(background.stopping.set)
        servers_handler(*arguments)

    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(handler := signal.getsignal(number)):
            signal.signal(number, partial(on_signal, handler))
