"""A caller's files at `/mcp`: how a result shows them, and `resources/read` of their links."""

import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from api.builtin_tools import READ_TOOL
from api.mcp import blocks
from api.mcp.messages import McpRequest
from audit import writer as audit
from connectors.files import FILE_PREFIX
from connectors.mcp.protocol import Message
from gateway.checks import rate_limits
from gateway.execution.call_files import MAX_FILES
from gateway.models import Blob
from gateway.outcomes import Code, Refusal
from gateway.results import release, stored_results
from runtime import byte_budget
from runtime.errors import BackendUnavailable

# For all the pictures, audio and embedded resources of one result.
MAX_INLINE_BYTES = 1024 * 1024
# Model vendors refuse a whole conversation that holds a picture of another kind.
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_REFERENCE = re.compile(f'"file":"({FILE_PREFIX}[0-9a-f]+)"')


@dataclass(slots=True)
class ShownFiles:
    """What a result adds for its files, and how many more bytes it may hold inline."""

    text_room: int
    binary_room: int = MAX_INLINE_BYTES
    blocks: list[Message] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The content of each small text file, by its reference.
    texts: dict[str, str] = field(default_factory=dict)


def link(blob_id: str) -> str:
    """The link gives no access by itself. Whoever follows it must prove to be the owner."""
    return f"{settings.REACH_PUBLIC_URL}/results/{blob_id}"


def is_own(uri: str) -> bool:
    return uri.startswith((link(""), FILE_PREFIX))


async def read(mcp: McpRequest, uri: str) -> Message:
    """The result of `resources/read` for a file's link or reference. Raises `Refusal`."""
    caller, reference = mcp.caller, uri.removeprefix(link(""))
    await rate_limits.take_token_for(caller, "result queries")
    found = await release.find_blobs(mcp.snapshot, caller, [reference])
    if (blob := found.get(reference)) is None:
        raise Refusal(Code.NOT_FOUND, "You have no such file; it may have expired.")
    if blob.size > (limit := settings.REACH_MAX_REPLY_BYTES):
        message = f"This file has more than {limit} bytes. Download it from {link(blob.id)}."
        raise Refusal(Code.TOO_LARGE, message)
    await byte_budget.replies().hold(blob.size, caller.agent.id)
    content = await whole_content(blob)
    await audit.commit_event(
        audit.event(caller.agent.name, "file.read", blob.id, key_id=caller.key_id)
    )
    resource = {"uri": uri, "mimeType": blob.content_type}
    if (text := stored_results.text_of(blob, content)) is not None:
        return {"contents": [resource | {"text": text}]}
    return {"contents": [resource | {"blob": b64encode(content).decode()}]}


async def show(
    mcp: McpRequest, described_in: list[Message], parts: list[Any], text_room: int
) -> ShownFiles:
    """Show the files that these blocks describe. If the storage fails, they are left out.

    `parts` are those of an MCP server's result, where a file may have a `uri` and `annotations`.
    """
    shown = ShownFiles(text_room)
    named = [ref for block in described_in for ref in _REFERENCE.findall(block.get("text", ""))]
    if not named:
        return shown
    references = list(dict.fromkeys(named))[:MAX_FILES]
    origins = {str(part.get("file")): part for part in parts if isinstance(part, dict)}
    with suppress(BackendUnavailable, OSError):
        found = await release.find_blobs(mcp.snapshot, mcp.caller, references)
        for reference in filter(found.get, references):
            await _show_file(mcp, found[reference], origins.get(reference, {}), shown)
    return shown


async def _show_file(mcp: McpRequest, blob: Blob, origin: Message, shown: ShownFiles) -> None:
    if 0 < blob.size <= shown.binary_room and (block := await _inline(mcp, blob, origin)):
        shown.binary_room -= blob.size
        shown.blocks.append(blocks.annotated(block, origin.get("annotations")))
        return
    shown.notes.append(f"The file {blob.name} is at {link(blob.id)}")
    if blocks.takes_links(mcp):
        described = {"name": blob.name, "mimeType": blob.content_type, "size": blob.size}
        block = {"type": "resource_link", "uri": link(blob.id), **described}
        shown.blocks.append(blocks.annotated(block, origin.get("annotations")))
    if not stored_results.may_be_text(blob):
        return
    reference = FILE_PREFIX + blob.id
    if blob.size > shown.text_room:
        shown.notes.append(
            f'If it is text, read it by calling {READ_TOOL} with result_ref "{reference}".'
        )
    elif text := stored_results.text_of(blob, await whole_content(blob)):
        shown.text_room -= blob.size
        shown.texts[reference] = text
        shown.blocks.append(blocks.text(text))


async def _inline(mcp: McpRequest, blob: Blob, origin: Message) -> Message | None:
    """The block that holds the file's bytes, if it is of a kind that clients take so."""
    kind, uri = stored_results.media_type(blob), origin.get("uri")
    is_audio = kind.startswith("audio/") and not blocks.wants_plain_content(mcp)
    if not (kind in _PICTURES or is_audio or blocks.is_uri(uri)):
        return None
    data = b64encode(await whole_content(blob)).decode()
    if blocks.is_uri(uri):
        resource = {"uri": uri, "mimeType": blob.content_type, "blob": data}
        return {"type": "resource", "resource": resource}
    return {"type": kind.partition("/")[0], "data": data, "mimeType": kind}


async def whole_content(blob: Blob) -> bytes:
    return b"".join([chunk async for chunk in release.file(blob)])
