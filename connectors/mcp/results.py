"""Turning a server's result into data, or into the error that it reports."""

import mimetypes
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from connectors import large_replies
from connectors.base import Outbound, PerhapsSent, ToolFailed, error_body
from connectors.files import Files
from connectors.mcp.operations import McpOperation
from connectors.mcp.protocol import Message, malformed
from runtime import jsontext, large_json

# It takes a file's type and content, and gives the JSON that stands for the file.
Store = Callable[[str, bytes], dict[str, Any]]


class _Reading(NamedTuple):
    data: Any
    # See `Outbound.reply_content` and `Outbound.reply_original`.
    content: Any = None
    original: Any = None


async def read_result(operation: McpOperation, result: Message, outbound: Outbound) -> Any:
    """Return the result's data, and put any other content in `outbound.reply_content`."""
    if result.get("resultType", "complete") != "complete":
        raise PerhapsSent("it asked for input that the gateway cannot give", transient=False)
    read = _read_prompt if operation.prompt else _read_tool if operation.tool else _read_resource

    async def read_with(files: list[Message]) -> tuple[_Reading, list[tuple[str, bytes]]]:
        if size := large_json.size_of(*result.values()):
            return await large_replies.run(size, _read_large, read, result, files)
        return _read(read, result, files)

    reading, unstored = await read_with([])
    if unstored:
        reading, _ = await read_with([await _keep(outbound.files, *file) for file in unstored])
    outbound.reply_content, outbound.reply_original = reading.content, reading.original
    return reading.data


def _read(
    read: Callable[[Message, Store], _Reading], result: Message, files: list[Message]
) -> tuple[_Reading, list[tuple[str, bytes]]]:
    """Also gives the files that are still to be stored. If there are any, it must be run again."""
    stored, unstored = iter(files), []

    def store(content_type: str, content: bytes) -> Message:
        if not files:
            unstored.append((content_type, content))
        return next(stored, {})

    return read(result, store), unstored


def _read_large(
    read: Callable[[Message, Store], _Reading], result: Message, files: list[Message]
) -> tuple[_Reading, list[tuple[str, bytes]]]:
    parsed = {key: large_json.unpacked(member) for key, member in result.items()}
    reading, unstored = _read(read, parsed, files)
    return _Reading(*map(large_json.packed, reading)), unstored


async def _keep(files: Files, content_type: str, content: bytes) -> Any:
    name = "result" + (mimetypes.guess_extension(content_type) or "")
    return await files.keep_bytes(name, content_type, content)


def _read_resource(result: Message, store: Store) -> _Reading:
    return _Reading({"contents": [_stored(one, store) for one in _listed(result, "contents")]})


def _read_prompt(result: Message, store: Store) -> _Reading:
    messages = []
    for message in _listed(result, "messages"):
        if not isinstance(message, dict):
            raise malformed()
        content = _stored(message.get("content"), store)
        messages.append({"role": message.get("role"), "content": content})
    described = {"description": result["description"]} if result.get("description") else {}
    return _Reading(described | {"messages": messages})


def _read_tool(result: Message, store: Store) -> _Reading:
    blocks, structured = _listed(result, "content"), result.get("structuredContent")
    if result.get("isError"):
        text = "\n".join(part for part in map(_unwrap, blocks) if isinstance(part, str))
        adds_data = structured is not None and _extra_blocks(structured, blocks)
        body = [text, structured] if text and adds_data else text or structured
        raise ToolFailed(200, error_body(body))

    stored = [_stored(block, store) for block in blocks]
    references = {
        blob[0]: file.get("file")
        for block, file in zip(blocks, stored, strict=True)
        if (blob := _blob(block)) and blob[0]
    }
    content, original = None, None
    if structured is not None:
        with_references = replaced(structured, references) or structured
        original = {"content": stored, "structuredContent": with_references}
    elif not _is_one_plain_text(blocks):
        original = {"content": stored}

    if structured is not None and stored == blocks:
        return _Reading(structured, _extra_blocks(structured, blocks), original)
    parts = list(map(_unwrap, stored))
    if structured is not None:
        if rest := replaced(structured, dict.fromkeys(references, "[file]")):
            content = [{"type": "text", "text": jsontext.dumps(rest).decode()}]
        else:
            parts.insert(0, structured)
    return _Reading(parts[0] if len(parts) == 1 else parts or None, content, original)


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


def _stored(block: Any, store: Store) -> Any:
    """The block, or if it holds bytes, a stored file with the block's URI and annotations."""
    if (blob := _blob(block)) is None:
        return block
    encoded, holder = blob
    try:
        content = b64decode(encoded)
    except ValueError:
        raise malformed() from None
    content_type = str(holder.get("mimeType") or "application/octet-stream")
    about = {"uri": holder.get("uri"), "annotations": block.get("annotations")}
    return store(content_type, content) | {key: value for key, value in about.items() if value}
