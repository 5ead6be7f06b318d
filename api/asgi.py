"""The fast path: the agents' endpoints, without Django's per-request thread hops.

They need no session, CSRF check or request signal, which cost several times what the rest of a
call does. So this builds the request and awaits the view. All else goes to Django's handler.
"""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.http import StreamingHttpResponse
from django.urls import Resolver404, get_resolver

from api import urls
from api.request import ClientDisconnected, LazyRequest, Message, Receive, Send, wait_for_disconnect
from api.views import reply
from gateway import outcomes, process
from gateway.calls import pubsub
from runtime import background
from runtime.errors import ConfigError


class FastPath:
    def __init__(self, console: Callable[..., Awaitable[None]]) -> None:
        self._console = console
        self._resolver = get_resolver(urls.__name__)
        routes = {f"/{route.pattern}": route.callback for route in urls.urlpatterns}
        self._plain_routes: dict[str, Any] = {p: view for p, view in routes.items() if "<" not in p}
        # Under these paths, a malformed id gets a JSON 404 and not the console's HTML page.
        self._folders = tuple({p.partition("<")[0] for p in routes if "<" in p})

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await _lifespan(receive, send)
        path, captured = scope["path"], {}
        if (view := self._plain_routes.get(path)) is None:
            try:
                view, _, captured = self._resolver.resolve(path.removesuffix("/"))
            except Resolver404:
                if path.startswith(self._folders):
                    absent = outcomes.failure(outcomes.Code.NOT_FOUND, "There is nothing here.")
                    return await _send(reply(absent), receive, send)
                return await self._console(scope, receive, send)
        try:
            request = LazyRequest(scope, receive)
        except (LookupError, ValueError):
            bad = outcomes.failure(
                outcomes.Code.BAD_REQUEST, "The request's headers are not valid."
            )
            return await _send(reply(bad), receive, send)
        with suppress(ClientDisconnected):
            if not view.cls.reads_own_body:
                await request.read_whole()
            # Nothing listens for a disconnect here, so a caller that leaves aborts nothing.
            await _send(await view(request, **captured), receive, send)
        return None


async def _send(response: Any, receive: Receive, send: Send) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    start = {"type": "http.response.start", "status": response.status_code, "headers": headers}
    if response.streaming:
        await send(start)
        return await _until_caller_leaves(_send_stream(response, send), receive)
    content = response.content
    headers.append((b"content-length", b"%d" % len(content)))
    await send(start)
    return await send({"type": "http.response.body", "body": content})


async def _send_stream(response: StreamingHttpResponse, send: Send) -> None:
    chunks: Any = response._iterator  # type: ignore[attr-defined]
    try:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
    finally:
        await chunks.aclose()  # Django's own wrapper would leave that to the garbage collector


async def _until_caller_leaves(sending: Awaitable[None], receive: Receive) -> None:
    sent = asyncio.ensure_future(sending)
    disconnected = asyncio.ensure_future(wait_for_disconnect(receive))
    try:
        await asyncio.wait([sent, disconnected], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sent.cancel(), disconnected.cancel()
    with suppress(asyncio.CancelledError):
        await sent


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
