"""Giving an MCP server's content to a client as it came, after its connector stored the files."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from typing import Any

from api.mcp import blocks, files
from api.mcp.messages import McpRequest
from api.mcp.resource_uris import ResourceIndex
from connectors.files import FILE_PREFIX
from connectors.mcp.protocol import Message
from connectors.mcp.results import replaced
from gateway.checks.visibility import visible_capabilities
from gateway.results import release
from registry.catalogue import Tool
from runtime.errors import BackendUnavailable


async def tool_content(
    mcp: McpRequest, tool: Tool, original: Message
) -> tuple[list[Message], list[str]]:
    """The blocks of a tool's result in their own order, and notes on files that are not inline."""
    content, notes = [], []
    for part in await with_readable_links(mcp, tool, original["content"]):
        block = blocks.from_upstream(mcp, part)
        if not file_in(part):
            content.append(block)
            continue
        shown = await files.show(mcp, [block], [part], tool.spec.max_result_chars)
        is_inline = shown.blocks and not shown.notes
        needs_reference = not is_inline or await asyncio.to_thread(_may_send_files, mcp)
        content += [block, *shown.blocks] if needs_reference else shown.blocks
        notes += shown.notes
    return content, notes


async def structured_content(mcp: McpRequest, original: Message) -> Any:
    """With the bytes of each file that it repeated. If the storage fails, references remain."""
    structured, encodings = original.get("structuredContent"), {}
    with suppress(BackendUnavailable):
        for part in original["content"] if structured else ():
            if encoded := await _base64(mcp, part):
                encodings[part["file"]] = encoded
    return replaced(structured, encodings) or structured


async def with_bytes(mcp: McpRequest, part: Any) -> Message | None:
    """The block that a stored file stands for, or None if this part is not one of the caller's."""
    if (encoded := await _base64(mcp, part)) is None:
        return None
    content_type, uri = str(part.get("content_type")), part.get("uri")
    if isinstance(uri, str):
        resource = {"uri": uri, "mimeType": content_type, "blob": encoded}
        block = {"type": "resource", "resource": resource}
    else:
        kind = "audio" if content_type.startswith("audio/") else "image"
        block = {"type": kind, "data": encoded, "mimeType": content_type}
    return blocks.annotated(block, part.get("annotations"))


async def with_readable_links(mcp: McpRequest, tool: Tool, parts: list[Any]) -> list[Any]:
    """Qualify each link that `resources/read` would not otherwise take to the tool's own server."""
    if not any(map(_link_in, parts)):
        return parts

    def qualify() -> list[Any]:
        index, connector = ResourceIndex.visible_to(mcp), tool.connector.name
        return [
            part | {"uri": index.uri_for(connector, uri)} if (uri := _link_in(part)) else part
            for part in parts
        ]

    return await asyncio.to_thread(qualify)


def _may_send_files(mcp: McpRequest) -> bool:
    """Whether the caller has a tool that takes a file's reference."""
    tools = visible_capabilities(mcp.snapshot, mcp.caller)
    return any(tool.source.settings.get("body") in ("raw", "multipart") for tool in tools)


def _link_in(part: Any) -> str | None:
    match part:
        case {"type": "resource_link", "uri": str(uri)}:
            return uri
    return None


def file_in(part: Any) -> str | None:
    match part:
        case {"file": str(reference)} if reference.startswith(FILE_PREFIX):
            return reference
    return None


async def _base64(mcp: McpRequest, part: Any) -> str | None:
    if reference := file_in(part):
        for blob in (await release.find_blobs(mcp.snapshot, mcp.caller, [reference])).values():
            return b64encode(await files.whole_content(blob)).decode()
    return None
