"""A caller's files as MCP resources: their links, and `resources/read`."""

from base64 import b64encode

from django.conf import settings

from api.mcp.messages import McpRequest
from audit import writer as audit
from connectors.files import FILE_PREFIX
from connectors.mcp.protocol import Message
from gateway.models import Blob
from gateway.outcomes import Code, Refusal
from gateway.results import release, stored_results


def link(blob_id: str) -> str:
    """The link gives no access by itself. Whoever follows it must prove to be the owner."""
    return f"{settings.REACH_PUBLIC_URL}/results/{blob_id}"


def is_own(uri: str) -> bool:
    return uri.startswith((link(""), FILE_PREFIX))


async def read(mcp: McpRequest, uri: str) -> Message:
    """The result of `resources/read` for a file's link or reference. Raises `Refusal`."""
    caller, reference = mcp.caller, uri.removeprefix(link(""))
    if (
        blob := (await release.find_blobs(mcp.snapshot, caller, [reference])).get(reference)
    ) is None:
        raise Refusal(Code.NOT_FOUND, "You have no such file; it may have expired.")
    if blob.size > (limit := settings.REACH_MAX_REPLY_BYTES):
        message = f"This file has more than {limit} bytes. Download it from {link(blob.id)}."
        raise Refusal(Code.TOO_LARGE, message)
    content = await content_of(blob)
    await audit.commit_event(
        audit.event(caller.agent.name, "file.read", blob.id, key_id=caller.key_id)
    )
    resource = {"uri": uri, "mimeType": blob.content_type}
    if (text := stored_results.text_of(blob, content)) is not None:
        return {"contents": [resource | {"text": text}]}
    return {"contents": [resource | {"blob": b64encode(content).decode()}]}


async def content_of(blob: Blob) -> bytes:
    return b"".join([chunk async for chunk in release.file(blob)])
