"""Turning a server's result into data, or into the error that it reports."""

import mimetypes
from base64 import b64decode
from collections.abc import Mapping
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
    if operation.prompt:
        return await _read_prompt(result, outbound.files)
    if not operation.tool:
        contents = _listed(result, "contents")
        return {"contents": [await _stored(one, outbound.files) for one in contents]}
    return await _read_tool_result(result, outbound)


async def _read_prompt(result: Message, files: Files) -> Message:
    messages = []
    for message in _listed(result, "messages"):
        if not isinstance(message, dict):
            raise malformed()
        content = await _stored(message.get("content"), files)
        messages.append({"role": message.get("role"), "content": content})
    described = {"description": result["description"]} if result.get("description") else {}
    return described | {"messages": messages}


async def _read_tool_result(result: Message, outbound: Outbound) -> Any:
    blocks, structured = _listed(result, "content"), result.get("structuredContent")
    if result.get("isError"):
        text = "\n".join(part for part in map(_unwrap, blocks) if isinstance(part, str))
        adds_data = structured is not None and _extra_blocks(structured, blocks)
        body = [text, structured] if text and adds_data else text or structured
        raise ToolFailed(200, jsontext.dumps(body).decode())

    stored = [await _stored(block, outbound.files) for block in blocks]
    references = {
        blob[0]: file.get("file")
        for block, file in zip(blocks, stored, strict=True)
        if (blob := _blob(block)) and blob[0]
    }
    if structured is not None:
        with_references = replaced(structured, references) or structured
        outbound.reply_original = {"content": stored, "structuredContent": with_references}
    elif not _is_one_plain_text(blocks):
        outbound.reply_original = {"content": stored}

    if structured is not None and stored == blocks:
        outbound.reply_content = _extra_blocks(structured, blocks)
        return structured
    parts = list(map(_unwrap, stored))
    if structured is not None:
        if rest := replaced(structured, dict.fromkeys(references, "[file]")):
            outbound.reply_content = [{"type": "text", "text": jsontext.dumps(rest).decode()}]
        else:
            parts.insert(0, structured)
    return parts[0] if len(parts) == 1 else parts or None


def _listed(result: Message, key: str) -> list[Any]:
    if not isinstance(items := result.get(key) or [], list):
        raise malformed()
    return items


def _is_one_plain_text(blocks: list[Any]) -> bool:
    match blocks:
        case [{"type": "text", "text": str(), **rest}]:
            return not rest
    return False


def _unwrap(block: Any) -> Any:
    match block:
        case {"type": "text", "text": text}:
            return text
        case {"type": "resource", "resource": resource}:
            return resource
    return block


def _blob(block: Any) -> tuple[str, Message] | None:
    """The base64 in a block or in a resource's contents, and the object that holds it."""
    match block:
        case {"type": "image" | "audio", "data": str(encoded)} | {"blob": str(encoded)}:
            return encoded, block
        case {"type": "resource", "resource": {"blob": str(encoded)} as holder}:
            return encoded, dict(holder)
    return None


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


def replaced(structured: Any, strings: Mapping[str, Any]) -> Any:
    """The structured content with other values for these strings, or None if it holds none."""
    if not strings:
        return None
    rest = whole = jsontext.dumps(structured)
    for old, new in strings.items():
        rest = rest.replace(jsontext.dumps(old), jsontext.dumps(new))
    return None if rest == whole else jsontext.loads(rest)


async def _stored(block: Any, files: Files) -> Any:
    """The block, or if it holds bytes, a stored file with the block's URI and annotations."""
    if (blob := _blob(block)) is None:
        return block
    encoded, holder = blob
    try:
        content = b64decode(encoded)
    except ValueError:
        raise malformed() from None
    content_type = str(holder.get("mimeType") or "application/octet-stream")
    name = "result" + (mimetypes.guess_extension(content_type) or "")
    about = {"uri": holder.get("uri"), "annotations": block.get("annotations")}
    file = await files.keep_bytes(name, content_type, content)
    return file | {key: value for key, value in about.items() if value}
