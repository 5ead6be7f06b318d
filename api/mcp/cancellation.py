"""`notifications/cancelled`, which may arrive at another process than the call that it names."""

import re
from contextlib import ExitStack, suppress
from hashlib import sha256

import msgspec
from django.http import HttpRequest

from acl.callers import Caller
from api.mcp.messages import Id, McpRequest, RpcMessage
from gateway.calls import pubsub
from runtime import jsontext
from runtime.streams import Stream

# A client that has timed out often calls again. Its write runs on, so that it gets the outcome.
_TIMED_OUT = re.compile(r"time[d -]*out", re.IGNORECASE)


class _Params(msgspec.Struct, rename="camel"):
    request_id: Id
    reason: str | None = None


def listen(stack: ExitStack, mcp: McpRequest, stream: Stream) -> None:
    """Until the stack closes, pass the cancellation of this request to its stream."""
    if topic := _topic(mcp.http, mcp.caller, mcp.request_id):
        stack.enter_context(pubsub.on_message(f"cancel:{topic}", stream.cancel))
        stack.enter_context(pubsub.on_message(f"leave:{topic}", stream.leave))


def announce(http: HttpRequest, caller: Caller, message: RpcMessage) -> None:
    with suppress(ValueError, RecursionError):
        params = msgspec.json.decode(message.params, type=_Params)
        if topic := _topic(http, caller, params.request_id):
            kind = "leave" if _TIMED_OUT.search((params.reason or "")[:1000]) else "cancel"
            pubsub.publish([f"{kind}:{topic}"])


def _topic(http: HttpRequest, caller: Caller, request_id: Id) -> str | None:
    """A request's id is unique only within a session, so without one it names no request."""
    if not (session := http.META.get("HTTP_MCP_SESSION_ID")):
        return None
    return sha256(jsontext.dumps([caller.owner, session, request_id])).hexdigest()
