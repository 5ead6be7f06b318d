"""Turning a tool's result into data, or into the error that it reports."""

import mimetypes
from base64 import b64decode
from typing import Any

from connectors.base import Outbound, PerhapsSent, ToolFailed
from connectors.files import Files
from connectors.mcp.operations import McpOperation
from connectors.mcp.protocol import Message, malformed
from runtime import jsontext


async def read_result(operation: McpOperation, result: Message, outbound: Outbound) -> Any:
    """Return the result's data, and put any other content in `outbound.reply_content`."""
    if result.get("resultType", "complete") != "complete":
        raise PerhapsSent("it asked for input that the gateway cannot give", transient=False)
    blocks, structured = result.get("content") or [], result.get("structuredContent")
    if not isinstance(blocks, list):
        raise malformed()
    if result.get("isError"):
        text = "\n".join(part for part in map(_unwrap, blocks) if isinstance(part, str))
        adds_data = structured is not None and _extra_blocks(structured, blocks)
        body = [text, structured] if text and adds_data else text or structured
        raise ToolFailed(200, jsontext.dumps(body).decode())

    blobs = list(map(_blob, blocks))
    if structured is not None and not any(blobs):
        outbound.reply_content = _extra_blocks(structured, blocks)
        return structured
    parts = [
        await _store_file(*blob, outbound.files) if blob else _unwrap(block)
        for block, blob in zip(blocks, blobs, strict=True)
    ]
    if structured is not None:
        if rest := _without_files(structured, [blob[0] for blob in blobs if blob]):
            outbound.reply_content = [{"type": "text", "text": rest}]
        else:
            parts.insert(0, structured)
    return parts[0] if len(parts) == 1 else parts or None


def _unwrap(block: Any) -> Any:
    match block:
        case {"type": "text", "text": text}:
            return text
        case {"type": "resource", "resource": resource}:
            return resource
    return block


def _blob(block: Any) -> tuple[str, str] | None:
    """The base64 that a block holds, and its type."""
    match block:
        case {"type": "image" | "audio", "data": str(encoded)}:
            holder = block
        case {"type": "resource", "resource": {"blob": str(encoded)} as holder}:
            pass
        case _:
            return None
    return encoded, str(holder.get("mimeType") or "application/octet-stream")


def _extra_blocks(structured: Any, blocks: list[Any]) -> list[Any]:
    """The blocks that do not merely repeat the structured content, as most servers' text does."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        # Servers wrap a bare value in an object, and give each item of a list a block of its own.
        [wrapped] = structured.values()
        values += [wrapped, *wrapped] if isinstance(wrapped, list) else [wrapped]
    repeated = set(map(jsontext.sorted_dumps, values))

    def repeats(block: Any) -> bool:
        part = _unwrap(block)
        forms = (jsontext.loads_or_text(part), part) if isinstance(part, str) else (block,)
        return any(jsontext.sorted_dumps(form) in repeated for form in forms)

    return [block for block in blocks if not repeats(block)]


def _without_files(structured: Any, encodings: list[str]) -> str | None:
    """The structured content without the files that it repeats, or None if it repeats none."""
    rest = whole = jsontext.dumps(structured)
    for encoded in encodings:
        rest = rest.replace(jsontext.dumps(encoded), b'"[file]"')
    return None if rest == whole else rest.decode()


async def _store_file(encoded: str, content_type: str, files: Files) -> Any:
    try:
        content = b64decode(encoded)
    except ValueError:
        raise malformed() from None
    name = "result" + (mimetypes.guess_extension(content_type) or "")
    return await files.keep_bytes(name, content_type, content)
