"""Reading a stored result or a text file: whole, at a JMESPath, or a piece at a time."""

import asyncio
import codecs
import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from django.conf import settings
from msgspec import Meta

from gateway import outcomes
from gateway.models import Blob
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import storage
from runtime import jmespaths, jsontext

# File stores give `octet-stream` for any file, so the bytes decide for that type too.
_TEXT_TYPE = re.compile(
    r"text/.*|application/octet-stream|.*[/+-](json|jsonl|ndjson|xml|yaml|toml|csv|javascript|sql)"
)
_NOT_TEXT = "This file is not UTF-8 text. Give the user its link, or pass it to another tool."


class Part(msgspec.Struct):
    path: Annotated[str, Meta(max_length=1000, description="JMESPath to what is wanted.")] = ""
    offset: Annotated[int, Meta(ge=0, description="The first character of its text.")] = 0
    limit: Annotated[int, Meta(ge=1, description="How many characters.")] | None = None


def media_type(blob: Blob) -> str:
    return blob.content_type.partition(";")[0].strip().lower()


def may_be_text(blob: Blob) -> bool:
    return bool(_TEXT_TYPE.fullmatch(media_type(blob)))


def text_of(blob: Blob, content: bytes) -> str | None:
    """A file's whole content as text, or None if it is not UTF-8 text."""
    if may_be_text(blob) and b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return content.decode()
    return None


async def read(blob: Blob, part: Part) -> Outcome:
    """The result whole or at a path; with an offset or a limit, a piece of that as text."""
    if not blob.is_result:
        if not may_be_text(blob):
            raise Refusal(Code.BAD_REQUEST, _NOT_TEXT)
        if not part.path:
            return await _piece_of_file(blob, part)
        if blob.size > settings.REACH_MAX_REPLY_BYTES:
            raise Refusal(Code.TOO_LARGE, "This file is too large for a path. Read it by offset.")
    encoded = b"".join([chunk async for chunk in storage.read(blob)])
    if not (part.path or part.offset or part.limit):
        return outcomes.success(msgspec.Raw(encoded))
    return await asyncio.to_thread(_part, encoded, part)


async def _piece_of_file(blob: Blob, part: Part) -> Outcome:
    """Only the piece is held in memory, and nothing after it is read."""
    end = part.offset + (part.limit or blob.size)
    decoder, pieces, position, size = codecs.getincrementaldecoder("utf-8")(), [], 0, 0
    async for frame in storage.read(blob):
        size += len(frame)
        try:
            text = decoder.decode(frame, final=size == blob.size)
        except UnicodeDecodeError:
            raise Refusal(Code.BAD_REQUEST, _NOT_TEXT) from None
        if "\0" in text:
            raise Refusal(Code.BAD_REQUEST, _NOT_TEXT)
        pieces.append(text[max(0, part.offset - position) : end - position])
        if (position := position + len(text)) > end:
            break
    outcome = outcomes.success("".join(pieces))
    outcome.metadata.next_offset = end if end < position else None
    return outcome


def _part(encoded: bytes, part: Part) -> Outcome:
    try:
        data = msgspec.json.decode(encoded.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        raise Refusal(Code.BAD_REQUEST, "This file is not JSON. Read it without a path.") from None
    if part.path:
        data = _picked(part.path, data, len(encoded))
    if not (part.offset or part.limit):
        return outcomes.success(data)
    text = data if isinstance(data, str) else jsontext.dumps(data).decode()
    end = part.offset + (part.limit or len(text))
    outcome = outcomes.success(text[part.offset : end])
    outcome.metadata.next_offset = end if end < len(text) else None
    return outcome


def _picked(path: str, data: Any, size: int) -> Any:
    try:
        if jmespaths.growth(path) * size > 8 * settings.REACH_MAX_REPLY_BYTES:
            raise Refusal(Code.TOO_LARGE, "This path could give too much. Ask for fewer values.")
        picked = jmespaths.pick(path, data)
        jsontext.dumps(picked)  # A path can give a function, or half of a surrogate pair.
    except (TypeError, OverflowError, UnicodeError, RecursionError):
        raise Refusal(Code.BAD_REQUEST, "This path does not give a JSON value.") from None
    except ValueError as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    return picked
