"""Matching a server's messages to the requests in flight, and answering its own requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from connectors import large_replies
from connectors.base import SendError
from connectors.mcp import protocol
from connectors.mcp.framing import Found
from connectors.mcp.protocol import Message, NotificationHandler, RequestOptions
from runtime import background, byte_budget

# How long a doubtful reply is held, in case the real one follows.
DOUBT_S = 0.5
# Notifications past this many are dropped, so that a slow listener does not block the server.
_MAX_BACKLOG = 1000
_MAX_ELICITATIONS = 16

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Pending:
    """A request that waits for its reply."""

    request: Message
    options: RequestOptions
    inbox: asyncio.Queue[Message | Exception] = field(default_factory=asyncio.Queue)
    # The server's elicitations that are being answered, by their ids.
    elicitations: dict[int | str, asyncio.Future[None]] = field(default_factory=dict)
    doubtful: Found | None = None
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)

    async def reply(self) -> Message:
        """Pass notifications to the handler until the reply comes."""
        while True:
            message = await self.inbox.get()
            if isinstance(message, Exception):
                raise message
            if protocol.is_reply(message):
                return message
            if self.options.handler:
                await self.options.handler(message)

    def notify(self, message: Message) -> None:
        if self.inbox.qsize() < _MAX_BACKLOG:
            self.inbox.put_nowait(message)

    def hold(self, reply: Found) -> None:
        """Keep a doubtful reply for a short time. The latest that can be read is used."""
        if self.doubtful is None:
            asyncio.get_running_loop().call_later(DOUBT_S, self._use_doubtful)
        elif reply.broken:
            return
        self.doubtful = reply

    def fail(self, cause: Exception) -> None:
        self._use_doubtful()
        self.inbox.put_nowait(cause)

    def _use_doubtful(self) -> None:
        if reply := self.doubtful:
            self.inbox.put_nowait(protocol.malformed() if reply.broken else reply.message)


class Router:
    def __init__(self, send: Callable[[Message], Awaitable[None]]) -> None:
        self._send = send
        # Keyed by the id as text, because some servers return a number as a string.
        self._pending: dict[str, Pending] = {}
        self._listeners: set[Pending] = set()
        self._attempts: list[large_replies.Attempt] = []

    def read_for_all(self) -> None:
        """Declare that the current task reads for every request, so its waits pause them all."""
        large_replies.attempts.set(self._attempts)

    @contextmanager
    def track(self, request: Message, options: RequestOptions) -> Iterator[Pending]:
        key = str(request["id"])
        pending = self._pending[key] = Pending(request, options)
        self._attempts += (attempts := list(large_replies.attempts.get()))
        byte_budget.replies().grant()  # The reader may be waiting for bytes that this task holds.
        try:
            yield pending
        finally:
            del self._pending[key]
            for attempt in attempts:
                self._attempts.remove(attempt)
            for request_id, task in pending.elicitations.items():
                if task.cancel():
                    background.spawn(self._decline(request_id, "The call that asked has ended."))

    async def listen(self, handler: NotificationHandler) -> None:
        """Receive the notifications that belong to no request, until `fail` is called."""
        self._listeners.add(listener := Pending({}, RequestOptions(handler)))
        try:
            await listener.reply()
        finally:
            self._listeners.remove(listener)

    def fail(self, cause: SendError) -> None:
        for pending in (*self._pending.values(), *self._listeners):
            pending.fail(cause)

    def _find(self, request_id: object) -> Pending | None:
        return self._pending.get(protocol.id_text(request_id))

    async def receive(self, found: Found, origin: Pending | None = None) -> None:
        """Handle one message. `origin` is the request on whose own stream it came, if any."""
        message = found.message
        if found.broken or protocol.is_reply(message):
            self._on_reply(found)
            return
        match message:
            case _ if protocol.is_request(message):
                await self._on_request(message, origin)
            case {"method": protocol.CANCELLED, "params": {"requestId": int() | str() as key}}:
                # A server with no sessions may use the same id in each of its calls.
                for pending in [origin] if origin else self._pending.values():
                    if task := pending.elicitations.pop(key, None):
                        task.cancel()
            case {"method": str()} if origin:
                if origin.options.handler:
                    await origin.options.handler(message)
            case {"method": protocol.PROGRESS, "params": {"progressToken": token}}:
                if target := self._find(token):
                    target.notify(message)
            case {"method": str(method)} if method.endswith("/list_changed"):
                for pending in (*self._pending.values(), *self._listeners):
                    pending.notify(message)

    def _on_reply(self, found: Found) -> None:
        pending = self._find(found.message.get("id"))
        if found.message.get("id") is None and found.message.get("error") and not found.doubtful:
            # An error without an id may be about a notification. None precedes the handshake.
            first = next(iter(self._pending.values()), None)
            if (
                first
                and first.request["method"] in protocol.HANDSHAKES
                and "jsonrpc" in found.message
            ):
                pending = first
        if pending and found.doubtful:
            pending.hold(found)
        elif pending:
            assert pending.task
            byte_budget.replies().hand_over(pending.task)
            pending.inbox.put_nowait(found.message)

    async def _on_request(self, request: Message, origin: Pending | None) -> None:
        request_id, method = request["id"], request["method"]
        if (ours := self._find(request_id)) and ours.request["method"] == method:
            return  # The server printed our own request. It could print an answer to it too.
        if method == "ping":
            await self._respond(request_id, result={})
        elif method != "elicitation/create":
            await self._decline(request_id, "Method not found", protocol.METHOD_NOT_FOUND)
        elif reason := self._start_elicitation(request, origin):
            await self._decline(request_id, reason)

    def _start_elicitation(self, request: Message, origin: Pending | None) -> str | None:
        """Start to answer, or return the reason why that is not possible."""
        candidates = [origin] if origin else list(self._pending.values())
        if not candidates:
            return "No call is in progress, so there is nobody to ask."
        if len(candidates) > 1:
            return "Several calls are in progress, and the gateway cannot tell which one asks."
        [pending] = candidates
        if pending.options.answer is None:
            return "The client that made this call cannot answer questions."
        if len(pending.elicitations) >= _MAX_ELICITATIONS:
            return "This call already has too many unanswered questions."
        if request["id"] not in pending.elicitations:  # It may also have been printed in a log.
            pending.elicitations[request["id"]] = background.spawn(self._elicit(request, pending))
        return None

    async def _elicit(self, request: Message, pending: Pending) -> None:
        assert pending.options.answer
        try:
            outcome = {"result": await pending.options.answer(request)}
        except SendError as error:
            outcome = {"error": {"code": protocol.INTERNAL_ERROR, "message": str(error)}}
        except Exception:
            log.exception("An MCP server's elicitation could not be answered")
            outcome = {"error": {"code": protocol.INTERNAL_ERROR, "message": "Internal error"}}
        pending.elicitations.pop(request["id"], None)
        await self._respond(request["id"], **outcome)

    async def _decline(
        self, request_id: int | str, reason: str, code: int = protocol.INTERNAL_ERROR
    ) -> None:
        await self._respond(request_id, error={"code": code, "message": reason})

    async def _respond(self, request_id: int | str, **outcome: Message) -> None:
        # A failure to answer the server does not affect the calls in progress.
        await protocol.best_effort(self._send({"jsonrpc": "2.0", "id": request_id} | outcome))
