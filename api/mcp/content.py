"""A call's reply as a tool result. All that a model must know is in its text."""

import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from django.conf import settings

from api.mcp import messages
from api.mcp.messages import McpRequest
from connectors.files import FILE_PREFIX
from connectors.mcp.protocol import Message
from gateway.execution.call_files import MAX_FILES
from gateway.models import PENDING, Blob
from gateway.outcomes import Outcome
from gateway.results import release
from registry.catalogue import Tool
from runtime import jsontext
from runtime.errors import BackendUnavailable

# For all the files of one result.
MAX_INLINE_BYTES = 1024 * 1024
# Model vendors refuse a whole conversation that holds a picture of another kind.
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FILE = re.compile(f'"file":"({FILE_PREFIX}[0-9a-f]+)"')
_FIRST_REVISION_WITH_LINKS = "2025-06-18"
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:\S+")
_SCHEMA_MISMATCH = (
    "The call succeeded, so do not repeat it. It is marked as an error only because what is "
    "shown here does not fit the tool's output schema."
)


@dataclass(slots=True)
class ToolResult:
    outcome: Outcome
    tool: Tool | None = None
    # Whether the client called it directly, and so holds the result to its output schema.
    by_name: bool = False


class _Listed(msgspec.Struct, rename="camel"):
    output_schema: msgspec.Raw = msgspec.Raw()


async def result(mcp: McpRequest, answer: ToolResult) -> Message:
    outcome, tool = answer.outcome, answer.tool
    notes = _notes(outcome)
    about = {"status": outcome.status, **msgspec.to_builtins(outcome.metadata)}
    reply: Message = {"isError": bool(outcome.error), "_meta": {"agent-reach/call": about}}
    blocks: list[Message] = []
    if outcome.error:
        about["error"] = outcome.error
        notes.append(jsontext.dumps({"error": outcome.error}).decode())
    elif outcome.code == 0:
        relayed = tool is not None and tool.connector.spec.type == "mcp"
        blocks = _relayed(outcome.data) if relayed else [_text(outcome.data)]
        blocks += await _file_blocks(mcp, blocks)
        blocks += map(_content_block, outcome.content or ())

    if tool and answer.by_name and not outcome.error and _lists_output_schema(tool):
        # Clients throw away any other result that does not fit, and the model sees none of it.
        if isinstance(outcome.data, dict) and tool.output_validator.is_valid(outcome.data):
            reply["structuredContent"] = outcome.data
        else:
            reply["isError"] = True
            notes += [_SCHEMA_MISMATCH] if outcome.code == 0 else []
    reply["content"] = [*blocks, _text("\n".join(notes))] if notes else blocks
    return reply


def _notes(outcome: Outcome) -> list[str]:
    notes, metadata = [outcome.message] if outcome.message else [], outcome.metadata
    first = outcome.error.details.get("first_call", {}) if outcome.error else {}
    if outcome.code == 202 or first.get("state") in PENDING:
        call_id = first.get("call_id", metadata.call_id)
        notes.append(f'To wait for it, call {messages.WAIT_TOOL} with call_id "{call_id}".')
    if outcome.headers:
        notes.append(jsontext.dumps({"headers": outcome.headers}).decode())
    if metadata.result_ref:
        notes.append(
            f'For the rest, call {messages.READ_TOOL} with result_ref "{metadata.result_ref}".'
        )
    return notes


def _lists_output_schema(tool: Tool) -> bool:
    if not tool.spec.output_schema:
        return False
    return len(msgspec.json.decode(tool.definition("mcp"), type=_Listed).output_schema) > 0


def _text(data: Any) -> Message:
    text = data if isinstance(data, str) else jsontext.dumps(data).decode()
    return {"type": "text", "text": text}


def _relayed(data: Any) -> list[Message]:
    """An MCP server's embedded resources, which its connector made into data, as they came."""
    parts = data if isinstance(data, list) else [data]
    if not any(map(_is_resource, parts)):
        return [_text(data)]
    return [
        {"type": "resource", "resource": one} if _is_resource(one) else _text(one) for one in parts
    ]


def _content_block(block: Any) -> Message:
    """A client rejects a whole result for one block that it does not know, so that becomes text."""
    match block:
        case {"type": "text", "text": text}:
            return _text(text)
        case {"type": "resource", "resource": resource} if _is_resource(resource):
            return {"type": "resource", "resource": resource}
    return _text(block)


def _is_resource(part: Any) -> bool:
    match part:
        case {"uri": str(uri), "text": str(), **rest} if rest.keys() <= {"mimeType"}:
            return bool(_URI.fullmatch(uri)) and isinstance(rest.get("mimeType", ""), str)
    return False


async def _file_blocks(mcp: McpRequest, text_blocks: list[Message]) -> list[Message]:
    """Blocks for the files that the text describes. If the storage fails, they are left out."""
    named = [ref for block in text_blocks for ref in _FILE.findall(block.get("text", ""))]
    if not named:
        return []
    references, room, blocks = list(dict.fromkeys(named))[:MAX_FILES], MAX_INLINE_BYTES, []
    with suppress(BackendUnavailable, OSError):
        found = await release.find_blobs(mcp.snapshot, mcp.caller, references)
        for blob in filter(None, map(found.get, references)):
            kind = blob.content_type.partition(";")[0].strip().lower()
            if (kind in _PICTURES or kind.startswith("audio/")) and 0 < blob.size <= room:
                room -= blob.size
                blocks.append(await _inline_file(blob, kind))
            else:
                blocks.append(_file_link(blob, mcp.revision))
    return blocks


async def _inline_file(blob: Blob, kind: str) -> Message:
    data = b64encode(b"".join([chunk async for chunk in release.file(blob)])).decode()
    return {"type": kind.partition("/")[0], "data": data, "mimeType": kind}


def _file_link(blob: Blob, revision: str) -> Message:
    uri = f"{settings.REACH_PUBLIC_URL}/results/{blob.id}"
    if revision < _FIRST_REVISION_WITH_LINKS:
        return _text(f"The file {blob.name} is at {uri}")
    described = {"name": blob.name, "mimeType": blob.content_type, "size": blob.size}
    return {"type": "resource_link", "uri": uri, **described}
