"""MCP's JSON-RPC messages and errors, and the interface of a transport."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from connectors.base import Answered, NotSent, PerhapsSent, SendError, ToolFailed, error_body

STATELESS_REVISION = "2026-07-28"
# Newest first. Many stdio servers still use the oldest, in which tool calls are the same.
SESSION_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
HANDSHAKES = ("initialize", "server/discover")
PROGRESS = "notifications/progress"
CANCELLED = "notifications/cancelled"
LIST_CHANGED = "notifications/tools/list_changed"

METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603
# The transport gives these for a header or a revision that it cannot accept, before any tool runs.
_REFUSALS = (-32020, -32022)
# These look like refusals, but a running tool can raise them too. Any other code is treated as a
# 5xx.
_FAILURES = (-32700, -32600, METHOD_NOT_FOUND, -32602, -32021, -32042)
# These have no `isError`, so any code may say that a resource or a prompt does not exist.
_FAIL_WITH_ANY_CODE = ("resources/read", "prompts/get")
_BEST_EFFORT_S = 3

Message = dict[str, Any]
# Called with each notification that arrives while a request waits for its reply.
NotificationHandler = Callable[[Message], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """How one request is to be sent."""

    handler: NotificationHandler | None = None
    is_write: bool = False
    seconds: float = 60
    # The value of each Mcp-Param header.
    params: dict[str, Any] = field(default_factory=dict)
    # Takes the server's whole `elicitation/create` request, and returns the result to send. If it
    # raises a `SendError`, the server gets an error with that text.
    answer: Callable[[Message], Awaitable[Message]] | None = None
    # The client capabilities that this request declares in the stateless revision.
    capabilities: Message = field(default_factory=dict)
    # Whose request it is. A session that callers share keeps each one's cookies apart by this.
    caller: Hashable = None
    # Called with the values to redact, of the cookies that were sent or set with this request.
    on_cookies: Callable[[set[str]], None] | None = None


DEFAULT_OPTIONS = RequestOptions()


class SessionExpired(NotSent):
    """The server does not know the session, so it ran nothing."""

    def __init__(self) -> None:
        super().__init__("its session had ended")


class Transport(ABC):
    """A connection to one server, over stdio or HTTP."""

    # Agreed by the handshake.
    revision: str | None = None
    # Whether the server may keep state between requests.
    stateful = True
    opened = False
    alive = True

    async def start(self) -> None:
        """Connect, before the handshake."""
        return

    async def open_stream(self) -> None:
        """Start to receive what the server sends by itself, where that needs a request."""
        return

    @abstractmethod
    async def request(self, request: Message, options: RequestOptions) -> Message:
        """Send a request once, and give its reply."""

    @abstractmethod
    async def notify(self, message: Message) -> None:
        """Send a notification or a response, neither of which gets a reply."""

    @abstractmethod
    async def listen(self, handler: NotificationHandler) -> None:
        """Receive the notifications that belong to no request, until the server stops."""

    @abstractmethod
    async def close(self) -> None: ...

    def change_token(self, token: str) -> bool:
        """Use this token of the same account from now on. Returns false if that is not possible."""
        return False


def notification(method: str, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def is_request(message: Message) -> bool:
    has_id = isinstance(message.get("id"), int | str)
    return has_id and "jsonrpc" in message and not is_reply(message)


def is_reply(message: Message) -> bool:
    """Some servers write every field of a message, with null in those that do not apply."""
    if "jsonrpc" not in message:
        # A line of a JSON log may have an id and a result too, but it has other keys beside them.
        return message.keys() - {"id"} in ({"result"}, {"error"}, {"result", "error"})
    has_outcome = message.get("result") is not None or bool(message.get("error"))
    return has_outcome or not message.get("method")


def id_text(request_id: object) -> str:
    """An id in one form, whether the server returned it as 7, 7.0 or "7"."""
    return str(request_id).removesuffix(".0")


async def best_effort(step: Awaitable[None]) -> None:
    """Give a short time to a step whose failure changes nothing."""
    with suppress(SendError, TimeoutError):
        await asyncio.wait_for(step, _BEST_EFFORT_S)


def error_in(reply: Any, method: str) -> Answered | None:
    """The JSON-RPC error in a reply, if it holds one."""
    error = reply.get("error") if isinstance(reply, dict) else None
    # Some servers write an empty error beside a result, and some write an error as plain text.
    if not error:
        return None
    code, body = error.get("code") if isinstance(error, dict) else None, error_body(error)
    is_failure = code in _FAILURES or (method in _FAIL_WITH_ANY_CODE and code not in _REFUSALS)
    # An error has no id only when the request could not be read.
    if is_failure and reply.get("id") is not None:
        return ToolFailed(400, body)
    return Answered(400 if code in _REFUSALS + _FAILURES else 500, body)


def result_of(reply: Message, method: str) -> Message:
    if error := error_in(reply, method):
        raise error
    if not isinstance(result := reply.get("result"), dict):
        raise malformed()
    return result


def malformed() -> PerhapsSent:
    return PerhapsSent("its reply is not valid MCP", transient=False)
