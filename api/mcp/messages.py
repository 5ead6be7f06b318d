"""Reading a JSON-RPC request by the rules of its revision, and writing its reply."""

import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from django.http import HttpRequest
from msgspec import UNSET, Raw, field

from acl.callers import Caller
from api import builtin_tools, envelope
from connectors.mcp.protocol import SESSION_REVISIONS, STATELESS_REVISION, Message
from gateway.checks import delegation, visibility
from gateway.invocation import Request
from gateway.snapshot import Snapshot
from runtime import jsontext, offload
from runtime.cached_settings import settings
from runtime.specs import MAX_NAME
from runtime.streams import Stream

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION = -32020, -32021, -32022

REVISIONS = (STATELESS_REVISION, *SESSION_REVISIONS)
MAX_BATCH = 32
# What a caller may use can change at any moment, and is private to that caller.
NOT_CACHEABLE = {"ttlMs": 0, "cacheScope": "private"}
# Clients of this revision send no version header. It is the only one that has batches.
_UNNAMED_REVISION = "2025-03-26"
_SPEC, _OURS = "io.modelcontextprotocol/", "agent-reach/"
# The param that the Mcp-Name header repeats.
_NAMED_BY = {
    "tools/call": "name",
    "resources/read": "uri",
    "prompts/get": "name",
    "tasks/get": "task_id",
    "tasks/update": "task_id",
    "tasks/cancel": "task_id",
}

Id = str | int


class JsonRpcError(Exception):
    """An error in the client's request, which a model could not correct."""

    def __init__(self, code: int, message: str, status: int = 400, **data: Any) -> None:
        super().__init__(message)
        self.code, self.status, self.data = code, status, data

    def reply(self, request_id: Id | None) -> bytes:
        data = {"data": self.data} if self.data else {}
        error = {"code": self.code, "message": str(self), **data}
        return jsontext.dumps({"jsonrpc": "2.0", "id": request_id, "error": error})


class ClientCapabilities(msgspec.Struct):
    extensions: dict[str, Raw] | None = None
    elicitation: Any = None


class InputResponse(msgspec.Struct):
    action: str | None = None
    content: dict[str, Any] | None = None


class RequestMeta(msgspec.Struct):
    revision: str | None = field(name=f"{_SPEC}protocolVersion", default=None)
    client: ClientCapabilities | None = field(name=f"{_SPEC}clientCapabilities", default=None)
    client_info: Any = field(name=f"{_SPEC}clientInfo", default=None)
    progress_token: Id | None = field(name="progressToken", default=None)
    traceparent: str | None = None
    message_id: Id | None = field(name=f"{_OURS}message_id", default=None)
    session_id: Id | None = field(name=f"{_OURS}session_id", default=None)
    trace_id: Id | None = field(name=f"{_OURS}trace_id", default=None)
    user_hint: Id | None = field(name=f"{_OURS}user_hint", default=None)
    role: str | None = field(name=f"{_OURS}role", default=None)
    context: str | None = field(name=f"{_OURS}context", default=None)


class Params(msgspec.Struct, rename="camel"):
    """The params of every method that this endpoint has."""

    meta: RequestMeta | None = field(name="_meta", default=None)
    name: str | None = None
    uri: str | None = None
    # Left as text for the envelope, which knows what arguments may hold.
    arguments: Raw = Raw(b"null")
    task_id: str | None = None
    protocol_version: str | None = None
    capabilities: Any = None
    cursor: str | None = None
    input_responses: dict[str, InputResponse] | None = None
    request_state: str | None = None


class RpcMessage(msgspec.Struct):
    """A request, a notification (it has no id) or a reply (it has no method)."""

    jsonrpc: str | None = None
    id: Id | msgspec.UnsetType | None = UNSET
    method: str | None = None
    params: Raw = Raw(b"null")

    @property
    def request_id(self) -> Id | None:
        return None if self.id is UNSET else self.id


@dataclass(slots=True)
class McpRequest:
    """One well-formed request, and who made it."""

    http: HttpRequest
    snapshot: Snapshot
    caller: Caller
    request_id: Id
    method: str
    revision: str
    params: Params
    meta: RequestMeta

    @property
    def stateless(self) -> bool:
        return self.revision == STATELESS_REVISION

    @property
    def role(self) -> str | None:
        """One that is too long is cut, since caches keep it. It is still too long to be valid."""
        role = self.meta.role or self.http.META.get("HTTP_REACH_ROLE")
        return role[: MAX_NAME + 1] if role else None

    @property
    def session_id(self) -> Id | None:
        given = self.meta.session_id
        return (self.caller.named_session or None) if given is None else given

    @property
    def cache_hints(self) -> Message:
        return NOT_CACHEABLE if self.stateless else {}

    def listing_caller(self) -> Caller:
        """The caller with the roles that its calls would have, so that lists and calls agree."""
        session = "" if self.session_id is None else str(self.session_id)
        return visibility.in_session(self.caller.in_role(self.role), session)

    async def to_request(
        self, name: str, arguments: dict[str, str] | None = None, stream: Stream | None = None
    ) -> Request:
        """The call, with these arguments or else those in the params. Raises `Refusal`."""
        # The whole body counts, since the calls of a batch are large together.
        agent, size = self.caller.agent.id, len(self.http.body)
        return await offload.in_thread_if_large(agent, size, self._request, name, arguments, stream)

    def _request(self, name: str, arguments: Any, stream: Stream | None) -> Request:
        """It is read as an envelope, so that every interface has the same limits."""
        if arguments is None:
            arguments = envelope.parse_json(bytes(self.params.arguments), depth=1)
        meta, headers = self.meta, self.http.META
        if meta.traceparent:
            headers = headers | {"HTTP_TRACEPARENT": meta.traceparent}
        metadata = {
            "role": self.role,
            "session_id": self.session_id,
            "trace_id": meta.trace_id or headers.get("HTTP_REACH_TRACE_ID"),
            "user_hint": meta.user_hint or headers.get("HTTP_REACH_USER_HINT"),
        }
        fields = {"tool_name": name, "arguments": arguments, "message_id": meta.message_id}
        body = envelope.convert(fields | {"metadata": metadata}, envelope.Envelope)
        size = len(self.http.body)
        return builtin_tools.unwrap(envelope.to_request("mcp", body, headers, size, stream))

    def one_page(self, key: str, items: list[Any]) -> Message:
        """The result of a request for a list. Many clients never ask for a second page."""
        if self.params.cursor:
            message = "There is no such cursor: the list has one page."
            raise JsonRpcError(INVALID_PARAMS, message, 200)
        return {key: items, **self.cache_hints}

    def reply(self, result: Message) -> bytes:
        if self.stateless:
            result.setdefault("resultType", "complete")
        return jsontext.dumps({"jsonrpc": "2.0", "id": self.request_id, "result": result})


class _Arguments(msgspec.Struct):
    arguments: Raw = Raw()


_messages = msgspec.json.Decoder(RpcMessage | list[RpcMessage])
# It skips the rest of an array, where a list would build a million messages before counting them.
_HEAD_FIELDS = [*(f"message_{n}" for n in range(MAX_BATCH)), "one_too_many"]
_batch_head: Any = msgspec.json.Decoder(
    msgspec.defstruct("Head", [(name, Raw, Raw()) for name in _HEAD_FIELDS], array_like=True)
)
_BATCH_START = re.compile(rb"\s*+\[")
_params = msgspec.json.Decoder(Params | None)
_NO_PARAMS, _NO_META = Params(), RequestMeta()


def parse_messages(http: HttpRequest) -> RpcMessage | list[RpcMessage]:
    if len(http.body) > (limit := settings.REACH_MAX_REQUEST_BYTES):
        raise JsonRpcError(
            INVALID_REQUEST, f"The request is larger than the limit of {limit} bytes.", 413
        )
    body = http.body.removeprefix(BOM_UTF8)
    try:
        if _BATCH_START.match(body) and _batch_head.decode(body).one_too_many:
            raise _bad_batch()
        found: RpcMessage | list[RpcMessage] = _messages.decode(body)
    except msgspec.ValidationError as error:
        raise JsonRpcError(INVALID_REQUEST, f"This is not a JSON-RPC message: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise JsonRpcError(PARSE_ERROR, f"The body must be JSON in UTF-8: {error}.") from None
    if isinstance(found, list):
        if http.META.get("HTTP_MCP_PROTOCOL_VERSION", _UNNAMED_REVISION) != _UNNAMED_REVISION:
            raise JsonRpcError(INVALID_REQUEST, f"Only revision {_UNNAMED_REVISION} has batches.")
        if not found:
            raise _bad_batch()
    return found


def _bad_batch() -> JsonRpcError:
    return JsonRpcError(INVALID_REQUEST, f"A batch holds from 1 to {MAX_BATCH} messages.")


async def parse_request(
    http: HttpRequest, snapshot: Snapshot, caller: Caller, message: RpcMessage
) -> McpRequest:
    request_id = message.request_id
    if message.jsonrpc != "2.0" or message.method is None or request_id is None:
        raise JsonRpcError(INVALID_REQUEST, 'A request needs "jsonrpc": "2.0", an id and a method.')
    try:
        size = len(message.params)
        params = await offload.in_thread_if_large(caller.agent.id, size, _read, message.params)
    except (ValueError, RecursionError) as error:
        raise JsonRpcError(
            INVALID_PARAMS, f"The params are not valid: {str(error)[:300]}."
        ) from None
    meta = params.meta or _NO_META
    revision = http.META.get("HTTP_MCP_PROTOCOL_VERSION", _UNNAMED_REVISION)
    if revision == STATELESS_REVISION or meta.revision is not None:
        _check_stateless(http.META, message.method, params, meta)
    if revision not in REVISIONS and (meta.revision or message.method != "initialize"):
        text = "Unsupported protocol version"
        raise JsonRpcError(UNSUPPORTED_REVISION, text, supported=REVISIONS, requested=revision)
    if meta.context:
        caller = await delegation.join_chain(snapshot, caller, meta.context)
    return McpRequest(http, snapshot, caller, request_id, message.method, revision, params, meta)


def _read(params: Raw) -> Params:
    """Only the arguments are parsed in a child process, so only they may hold many values."""
    if len(params) > offload.MANY_VALUES:
        arguments = msgspec.json.decode(params, type=_Arguments).arguments
        if offload.has_many_values(bytes(params).replace(bytes(arguments), b"", 1)):
            raise ValueError("they hold too many values outside 'arguments'")
    return _params.decode(params) or _NO_PARAMS


def _check_stateless(
    headers: Mapping[str, str], method: str, params: Params, meta: RequestMeta
) -> None:
    """A proxy may have acted on the headers, so they must say what the body says."""
    if meta.revision is None or meta.client is None:
        raise JsonRpcError(
            INVALID_PARAMS, f"_meta needs {_SPEC}protocolVersion and clientCapabilities."
        )
    if headers.get("HTTP_MCP_PROTOCOL_VERSION") != meta.revision:
        raise _mismatch("MCP-Protocol-Version")
    if headers.get("HTTP_MCP_METHOD") != method:
        raise _mismatch("Mcp-Method")
    name = getattr(params, _NAMED_BY[method]) if method in _NAMED_BY else None
    if name is not None and _header_text(headers.get("HTTP_MCP_NAME")) != name:
        raise _mismatch("Mcp-Name")


def _mismatch(header: str) -> JsonRpcError:
    return JsonRpcError(
        HEADER_MISMATCH, f"The {header} header is missing, or differs from the body."
    )


def _header_text(value: str | None) -> str | None:
    if not (value and value.startswith("=?base64?") and value.endswith("?=")):
        return value
    with suppress(ValueError):
        return b64decode(value[9:-2], validate=True).decode()
    return None
