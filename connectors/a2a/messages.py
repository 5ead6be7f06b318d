"""Converting a call to an A2A message, and the agent's answer to a result."""

import hmac
from typing import Any, NamedTuple

import msgspec

from connectors.base import Answered, Outbound, PerhapsSent, ToolFailed, error_body
from runtime import jsontext, keyring, large_json

# A2A carries every number as a double, written as JSON text. A larger integer may be printed with
# other digits even if a double holds it exactly.
_MAX_EXACT_INTEGER = 2**53
_IDS = {"task_id": "taskId", "context_id": "contextId"}
_NEXT_STEPS = {
    "input_required": "The task is not done. Call again with its task_id and the answer.",
    "auth_required": "The task is not done: the agent needs someone to authorise it first.",
}


class File(msgspec.Struct, rename="camel"):
    """A file as 0.3 nests it."""

    content: bytes | None = msgspec.field(default=None, name="bytes")
    uri: str | None = None
    name: str | None = None
    mime_type: str | None = None


class Part(msgspec.Struct, rename="camel"):
    text: str | None = None
    data: Any = None
    raw: bytes | None = None
    url: str | None = None
    filename: str | None = None
    media_type: str | None = None
    file: File | None = None


class Content(msgspec.Struct):
    parts: list[Part] = []


class Status(msgspec.Struct):
    state: str
    message: Content | None = None


class Answer(msgspec.Struct, rename="camel"):
    """The agent's answer, which is either a task or a message."""

    id: str | None = None
    context_id: str | None = None
    status: Status | None = None
    artifacts: list[Content] | None = None
    parts: list[Part] | None = None

    @property
    def state(self) -> str:
        state = self.status.state if self.status else "completed"
        return state.lower().removeprefix("task_state_").replace("-", "_")


class Reply(NamedTuple):
    """What an answer holds. Its text and its data may each be a `LargeJson`."""

    state: str
    # The id of its task, if it is one.
    id: str | None
    context_id: str | None
    text: Any
    data: Any
    files: list[File]


def build_message(
    outbound: Outbound, skill: str | None, owner: object, *, legacy: bool
) -> dict[str, Any]:
    """Build the message. Arguments other than `message`, `data` and the ids go in its data."""
    given = dict(outbound.arguments)
    sent: dict[str, Any] = {
        "messageId": outbound.call_id,
        "role": "user" if legacy else "ROLE_USER",
    }
    for argument, key in _IDS.items():
        if handle := given.pop(argument, None):
            sent[key] = _verify_id(str(handle), owner)
    contents = {"text": given.pop("message", None)}
    contents["data"] = given.pop("data", None) if given.keys() == {"data"} else given or None
    if _loses_digits(contents["data"]):
        raise Answered(400, "A2A would round an integer this large. Send it as a string.")
    sent["parts"] = [
        {kind: value} | ({"kind": kind} if legacy else {})
        for kind, value in contents.items()
        if value is not None
    ]
    if skill:
        sent["metadata"] = {"skillId": skill}
    return sent | ({"kind": "message"} if legacy else {})


def parse_reply(reply: Any) -> Reply:
    if isinstance(reply, dict):
        reply = reply.get("task") or reply.get("message") or reply
    try:
        answer = msgspec.convert(reply, Answer)
    except msgspec.ValidationError as error:
        raise PerhapsSent(f"its reply is not A2A: {error}", transient=False) from None
    if not (answer.status and answer.id) and answer.parts is None:
        raise PerhapsSent("its reply is neither a task nor a message", transient=False)
    status_message = answer.status and answer.status.message
    parts = [part for artifact in answer.artifacts or () for part in artifact.parts]
    parts += answer.parts or (status_message.parts if status_message else [])
    files = (
        part.file or File(part.raw, part.url, part.filename, part.media_type) for part in parts
    )
    return Reply(
        answer.state,
        answer.id if answer.status else None,
        answer.context_id,
        "\n".join(part.text for part in parts if part.text),
        [_with_integers(part.data) for part in parts if part.data is not None],
        [file for file in files if file.content is not None or file.uri],
    )


async def read_result(reply: Reply, outbound: Outbound, owner: object) -> Any:
    state, text = reply.state, reply.text
    if state in ("failed", "rejected"):
        kind = ToolFailed if state == "failed" else Answered
        body = text if isinstance(text, str) else error_body(text)
        raise kind(422, body or f"The task ended as {state}.")
    if state != "completed" and state not in _NEXT_STEPS:
        raise PerhapsSent(f"its task ended as {state[:40]}", transient=False)
    ids = {"task_id": reply.id, "context_id": reply.context_id}
    found = {
        "state": state,
        "next": _NEXT_STEPS.get(state),
        "text": text,
        "data": reply.data,
        "files": [await _store_file(file, outbound) for file in reply.files],
    }
    found |= {key: _sign_id(value, owner) for key, value in ids.items() if value}
    found = {key: value for key, value in found.items() if value}
    return large_json.packed(found) if large_json.size_of(text, reply.data) else found


async def _store_file(file: File, outbound: Outbound) -> Any:
    name = "".join(filter(str.isprintable, file.name or "file"))[-200:]
    kind = file.mime_type or "application/octet-stream"
    if file.content is not None:
        return await outbound.files.keep_bytes(name, kind, file.content)
    return {"url": file.uri, "name": name, "content_type": kind}


def _with_integers(value: Any) -> Any:
    match value:
        case float() if value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER:
            return int(value)
        case list():
            return [_with_integers(item) for item in value]
        case dict():
            return {key: _with_integers(item) for key, item in value.items()}
    return value


def _loses_digits(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_loses_digits, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER


def _sign_id(remote_id: str, owner: object) -> str:
    """Sign a task or context id, so that only this caller can use it.

    All callers share the connector's credential, so the agent itself cannot keep one from
    continuing another's conversation.
    """
    mark = keyring.current().digest(b"a2a", jsontext.dumps([owner, remote_id]))
    return f"{remote_id}~{mark.hex()[:16]}"


def _verify_id(handle: str, owner: object) -> str:
    remote_id = handle.rpartition("~")[0]
    if not hmac.compare_digest(_sign_id(remote_id, owner).encode(), handle.encode()):
        raise Answered(404, "You have no such task_id or context_id. Give it whole, or omit it.")
    return remote_id
