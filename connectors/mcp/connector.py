"""The MCP connector, which calls, lists and watches the tools of an MCP server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, Self

from connectors.base import (
    AccountToken,
    BaseConnector,
    Credential,
    Discovery,
    Outbound,
    SendError,
)
from connectors.mcp import discovery, results
from connectors.mcp.opener import SessionOpener
from connectors.mcp.operations import McpOperation
from connectors.mcp.pool import SessionPool
from connectors.mcp.protocol import (
    LIST_CHANGED,
    PROGRESS,
    Message,
    RequestOptions,
    SessionExpired,
)
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig

_RELISTEN_S = 10
_NO_TOKEN = AccountToken("")


class McpConnector(BaseConnector[McpConfig, McpOperation]):
    config_type = McpConfig
    operation_type = McpOperation
    console_may_add = True

    def __init__(self, config: McpConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        self._opener = SessionOpener(config, reveal, self.secrets)
        self.secrets = self._opener.secrets
        # The token that `discover` and `watch` use. A call brings its own.
        self._own_token = ""
        self._pool = self._new_pool()

    async def send(self, operation: McpOperation, outbound: Outbound) -> Any:
        deadline = monotonic() + outbound.seconds_left
        try:
            result = await self._call(operation, outbound, deadline)
        except SessionExpired:
            result = await self._call(operation, outbound, deadline)
        return await results.read_result(operation, result, outbound)

    def with_token(self, token: str) -> Self:
        other = copy(self)
        other._own_token, other.secrets = token, [*self.secrets, token]
        other._pool = other._new_pool()
        return other

    async def probe(self) -> None:
        await self.discover()

    async def discover(self) -> Discovery:
        async with aclosing(await self._open(self._own_token)) as session:
            return await discovery.discover(session, self.config)

    async def watch(self, on_tools: Callable[[Discovery], Awaitable[None]], seconds: float) -> None:
        """For `seconds`, report the server's tools: first at once, then on each change."""
        changed = asyncio.Event()
        async with aclosing(await self._open(self._own_token)) as session:
            listening = asyncio.create_task(_listen(session, changed))
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        while True:
                            changed.clear()
                            await on_tools(await discovery.discover(session, self.config))
                            await asyncio.sleep(0.5)
                            await changed.wait()
            finally:
                listening.cancel()

    async def close(self) -> None:
        await self._pool.close()

    def _new_pool(self) -> SessionPool:
        return SessionPool(self._open, self.config.max_sessions or (256 if self.config.url else 8))

    async def _call(self, operation: McpOperation, outbound: Outbound, deadline: float) -> Message:
        caller = () if self.config.share_session else outbound.caller
        # Giving up just before the deadline proves that nothing was sent.
        seconds = (deadline - monotonic()) * 0.9
        pooled = await self._pool.acquire(caller, outbound.token or _NO_TOKEN, seconds)
        try:
            options = RequestOptions(
                partial(_emit_progress, outbound.emit) if outbound.emit else None,
                outbound.is_write,
                deadline - monotonic(),
                _header_params(operation, outbound.arguments),
                caller=outbound.caller,
            )
            return await pooled.session.request(*operation.request(outbound.arguments), options)
        finally:
            self._pool.release(pooled)

    async def _open(self, token: str = "") -> Session:
        return await self._opener.open_session(token)


def _header_params(operation: McpOperation, arguments: dict[str, Any]) -> dict[str, Any]:
    params = {}
    for header, path in operation.param_headers.items():
        value: Any = arguments
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            params[header] = value
    return params


async def _emit_progress(emit: Callable[[Any], Awaitable[None]], message: Message) -> None:
    if message["method"] == PROGRESS and isinstance(params := message.get("params"), dict):
        await emit({key: params[key] for key in ("progress", "total", "message") if key in params})


async def _listen(session: Session, changed: asyncio.Event) -> None:
    async def on_notification(message: Message) -> None:
        if message["method"] == LIST_CHANGED:
            changed.set()

    while session.transport.alive:
        with suppress(SendError):
            await session.listen(on_notification)
        await asyncio.sleep(_RELISTEN_S)
    changed.set()
