"""The body of `POST /reach` and `POST /execute`, read into a request.

Reading a large body may wait for a child process, so do it through `offload.in_thread_if_large`.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from gateway.invocation import Priority, Request
from gateway.outcomes import Code, Refusal
from runtime import jsontext, offload
from runtime.cached_settings import settings
from runtime.errors import did_you_mean
from runtime.specs import MAX_NAME
from runtime.streams import Stream

Text = Annotated[str, Meta(max_length=MAX_NAME, pattern=r"^[^\u0000-\u001f]*$")]
Id = Text | Annotated[int, Meta(ge=0, le=2**63 - 1)]
Hops = Annotated[int, Meta(ge=0, le=20, description="How many agents may be called in a chain.")]
Body = TypeVar("Body", bound=msgspec.Struct)

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-((?!0{32})[0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


class CallMetadata(msgspec.Struct):
    """Other keys are ignored."""

    role: Annotated[Text | None, Meta(description="Use only this one of your roles.")] = None
    trace_id: Id | None = None
    session_id: Id | None = None
    user_hint: Annotated[Id | None, Meta(description="For the audit log and quotas.")] = None
    priority: Priority | None = None


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """Only the name is required: `reach_name`, `tool_name` or `action`."""

    reach_name: Text | None = None
    tool_name: Text | None = None
    action: Text | None = None
    payload: Annotated[Any, Meta(description="The arguments: an object, or one as JSON.")] = None
    arguments: Annotated[Any, Meta(description="The same as `payload`.")] = None
    message_id: Annotated[Id | None, Meta(description="A write runs once for each id.")] = None
    idempotency_key: Annotated[Id | None, Meta(description="The same as `message_id`.")] = None
    expects_response: Annotated[bool | None, Meta(description="False queues the call.")] = None
    ttl: Annotated[float, Meta(gt=0, description="Seconds within which to start.")] | None = None
    repeat: Annotated[bool | None, Meta(description="Send even an identical write.")] = None
    max_hops: Hops | None = None
    max_depth: Hops | None = None
    max_result_chars: Annotated[int, Meta(ge=2000, description="Summarise past this.")] | None = (
        None
    )
    trace_id: Id | None = None
    sender: Annotated[Text | None, Meta(description="If given, the calling agent.")] = None
    receiver: Annotated[Text | None, Meta(description="The connector or agent.")] = None
    metadata: CallMetadata | None = None


_NO_METADATA = CallMetadata()


def to_request(
    interface: str,
    envelope: Envelope,
    headers: Mapping[str, str],
    size: int,
    stream: Stream | None = None,
) -> Request:
    """`headers` is Django's META. Raises `Refusal`."""
    metadata = envelope.metadata or _NO_METADATA
    name = _one_value("the name", envelope.reach_name, envelope.tool_name, envelope.action)
    if name is None:
        raise _bad(f"Name the tool in '{'reach_name' if interface == 'reach' else 'tool_name'}'.")
    if envelope.payload is not None and envelope.arguments is not None:
        raise _bad("Give 'payload' or 'arguments', not both.")
    header_id = headers.get("HTTP_IDEMPOTENCY_KEY")
    if header_id and len(header_id) > MAX_NAME:
        raise _bad(f"An Idempotency-Key has at most {MAX_NAME} characters.")
    return Request(
        interface,
        name,
        _arguments(envelope.arguments if envelope.payload is None else envelope.payload),
        message_id=_one_value(
            "message_id", envelope.message_id, envelope.idempotency_key, header_id
        ),
        background=envelope.expects_response is False,
        ttl=envelope.ttl,
        repeat=bool(envelope.repeat),
        priority=metadata.priority or "normal",
        role=metadata.role or None,
        trace_id=_one_value("trace_id", metadata.trace_id, envelope.trace_id)
        or _trace_id_in(headers),
        traceparent=headers.get("HTTP_TRACEPARENT"),
        session_id=_one_value("session_id", metadata.session_id) or _session_id_in(headers),
        user_hint=_one_value("user_hint", metadata.user_hint),
        sender=envelope.sender or None,
        receiver=envelope.receiver or None,
        max_hops=envelope.max_depth if envelope.max_hops is None else envelope.max_hops,
        max_result_chars=envelope.max_result_chars,
        size=size,
        stream=stream,
    )


def session_header(headers: Mapping[str, str]) -> str:
    """Django reads a header as Latin-1, and clients write UTF-8."""
    return headers.get("HTTP_REACH_SESSION_ID", "").encode("latin-1").decode(errors="replace")


def parse_json(body: bytes, depth: int = 0) -> Any:
    """A request's JSON, held to the limits. It lies `depth` levels deep. Raises `Refusal`."""
    if len(body) > (limit := settings.REACH_MAX_REQUEST_BYTES):
        raise Refusal(Code.TOO_LARGE, f"The request is larger than the limit of {limit} bytes.")
    try:
        return _load(body.removeprefix(BOM_UTF8), depth)
    except jsontext.BadJson as error:
        raise _bad(f"The body must be a JSON object in UTF-8: {error}.") from None


def parse(body: bytes, shape: type[Body]) -> Body:
    return convert(parse_json(body), shape)


def convert(document: Any, shape: type[Body]) -> Body:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        known = shape.__struct_fields__
        keys = document if type(document) is dict else ()
        unknown = next((key for key in keys if key not in known), "")
        hint = did_you_mean(unknown[:MAX_NAME], known) if unknown else ""
        raise _bad(f"This is not a valid request: {str(error)[:300]}.{hint}") from None


def _load(text: bytes, depth: int = 0) -> Any:
    try:
        load = partial(jsontext.loads, text, exact=True, depth=depth)
        # The parser keeps the GIL. A result from a child process arrives in small pieces.
        document = offload.run_in_child(load) if offload.has_many_values(text) else load()
    except offload.LimitExceeded:
        raise Refusal(Code.TOO_LARGE, "The request holds too many values.") from None
    except jsontext.Inexact as error:
        raise _bad(f"{error}. Round it, or send it as a string.") from None
    except jsontext.TooDeep as error:
        raise Refusal(Code.TOO_LARGE, f"{error}.") from None
    if b"\\u0000" in text and jsontext.has_nul(document):
        raise _bad("The request holds a NUL character (\\u0000). Remove it.")
    return document


def _arguments(given: Any) -> Any:
    """A model's arguments come as a JSON string. One that is broken is left for validation."""
    if not isinstance(given, str):
        return given
    try:
        return _load(given.encode()) if given.strip() else None
    except jsontext.BadJson:
        return given


def _one_value(what: str, *spellings: str | int | None) -> str | None:
    """The one value that these fields give, if any."""
    chosen = None
    for value in spellings:
        if value is not None and value != "":
            if chosen not in (None, str(value)):
                raise _bad(f"The request gives {what} twice, with different values.")
            chosen = str(value)
    return chosen


def _session_id_in(headers: Mapping[str, str]) -> str | None:
    if session := session_header(headers):
        convert({"session_id": session}, CallMetadata)
    return session or None


def _trace_id_in(headers: Mapping[str, str]) -> str | None:
    header = headers.get("HTTP_TRACEPARENT")
    found = header and _TRACEPARENT.match(header)
    return found[1] if found else None


def _bad(message: str) -> Refusal:
    return Refusal(Code.BAD_REQUEST, message)
