"""The MCP connector, which calls, lists and watches the tools of an MCP server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, Self

from msgspec.structs import replace

from connectors.base import (
    AccountToken,
    Answered,
    BaseConnector,
    Credential,
    Discovery,
    Outbound,
    SendError,
    ToolFailed,
)
from connectors.large_replies import transform
from connectors.mcp import discovery, forwarding, results
from connectors.mcp.affinity import Affinity
from connectors.mcp.elicitation import Questions
from connectors.mcp.forwarding import QuestionHandler, SessionRequest
from connectors.mcp.opener import SessionOpener
from connectors.mcp.operations import McpOperation
from connectors.mcp.pool import SessionPool
from connectors.mcp.protocol import (
    LIST_CHANGED,
    PROGRESS,
    Message,
    NotificationHandler,
    RequestOptions,
    SessionExpired,
)
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig
from connectors.redaction import Redactor

_RELISTEN_S = 10
# Waiting for a session takes at most this share of a call's time. Giving up before the deadline
# proves that nothing was sent.
_EARLY = 0.9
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
        self._first_secrets = list(self.secrets)
        self._make_pool()

    async def send(self, operation: McpOperation, outbound: Outbound) -> Any:
        deadline, questions = monotonic() + outbound.seconds_left, Questions(outbound)
        method, params = operation.request(outbound.arguments)

        async def send_round(answers: Message) -> Message:
            request = SessionRequest(
                outbound.caller,
                outbound.token or _NO_TOKEN,
                method,
                params | answers,
                outbound.is_write,
                deadline - monotonic(),
                _header_params(operation, outbound.arguments),
                questions.capabilities,
                wants_progress=outbound.emit is not None,
            )
            on_progress = partial(_emit_progress, outbound)
            return await self._send_to_holder(
                outbound.connector, request, on_progress, questions.ask
            )

        try:
            data = await results.read_result(
                operation, await questions.complete(send_round), outbound
            )
        except ToolFailed as error:
            questions.explain(error)
            raise
        questions.explain(None)
        return data

    def with_token(self, token: str) -> Self:
        other = copy(self)
        other._own_token, other.secrets = token, [*self.secrets, token]
        other._make_pool()
        return other

    async def probe(self) -> None:
        await self.discover()

    async def discover(self) -> Discovery:
        async with aclosing(await self._opener.open_session(self._own_token)) as session:
            return await discovery.discover(session, self.config)

    async def watch(self, on_tools: Callable[[Discovery], Awaitable[None]], seconds: float) -> None:
        """For `seconds`, report the server's tools: first at once, then on each change."""
        changed = asyncio.Event()
        async with aclosing(await self._opener.open_session(self._own_token)) as session:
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
        await asyncio.gather(self._pool.close(), self._affinity.close())

    def _make_pool(self) -> None:
        limit = self.config.max_sessions or (256 if self.config.url else 8)
        self._pool = SessionPool(self._opener.open_session, limit)
        serve = partial(forwarding.serve, send_here=self._send_here, redactor=self._fetched_tokens)
        revision = self.config.model_dump(mode="json"), self._first_secrets
        self._affinity = Affinity(self._pool, revision, serve)

    async def _send_to_holder(
        self,
        connector: int,
        request: SessionRequest,
        on_progress: NotificationHandler,
        ask: QuestionHandler,
    ) -> Message:
        """Any process may send to a server that keeps no state, or for a connector with no row."""
        if connector and not (self.config.share_session or self._pool.is_stateless(request.token)):
            began = monotonic()
            pipe = await self._affinity.find(
                connector, request.key, began + request.seconds * _EARLY
            )
            request = replace(request, seconds=request.seconds - (monotonic() - began))
            if pipe:
                return await forwarding.send(pipe, request, on_progress, ask)
        return await self._send_here(request, on_progress, ask)

    async def _send_here(
        self, request: SessionRequest, on_progress: NotificationHandler, ask: QuestionHandler
    ) -> Message:
        deadline = monotonic() + request.seconds
        caller = () if self.config.share_session else request.caller
        cookies: set[str] = set()

        def redact(data: Any) -> Any:
            return Redactor(()).including(cookies).chunk(data) if cookies else data

        async def report(message: Message) -> None:
            await on_progress(redact(message))

        async def attempt() -> Message:
            pooled = await self._pool.acquire(
                caller, request.token, (deadline - monotonic()) * _EARLY
            )
            try:
                options = RequestOptions(
                    report if request.wants_progress else None,
                    request.is_write,
                    deadline - monotonic(),
                    request.header_params,
                    lambda question: ask(redact(question)),
                    request.capabilities,
                    request.caller,
                    cookies.update,
                )
                result = await pooled.session.request(request.method, request.params, options)
            except Answered as error:
                error.body = redact(error.body)
                raise
            finally:
                self._pool.release(pooled)
            if not cookies:
                return result
            redact_member = Redactor(()).including(cookies).chunk
            # The state goes back to the server, and never to the caller.
            return {
                key: member if key == "requestState" else await transform(redact_member, member)
                for key, member in result.items()
            }

        with self._affinity.in_use(request.key):
            with suppress(SessionExpired):
                return await attempt()
            return await attempt()

    def _fetched_tokens(self) -> Redactor:
        return Redactor([secret for secret in self.secrets if secret not in self._first_secrets])


def _header_params(operation: McpOperation, arguments: dict[str, Any]) -> dict[str, Any]:
    params = {}
    for header, path in operation.param_headers.items():
        value: Any = arguments
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            params[header] = value
    return params


async def _emit_progress(outbound: Outbound, message: Message) -> None:
    params = message.get("params")
    if outbound.emit and message["method"] == PROGRESS and isinstance(params, dict):
        keys = ("progress", "total", "message")
        await outbound.emit({key: params[key] for key in keys if key in params})


async def _listen(session: Session, changed: asyncio.Event) -> None:
    async def on_notification(message: Message) -> None:
        if message["method"] == LIST_CHANGED:
            changed.set()

    while session.transport.alive:
        with suppress(SendError):
            await session.listen(on_notification)
        await asyncio.sleep(_RELISTEN_S)
    changed.set()
