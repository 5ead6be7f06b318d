"""Reading a stored result or a text file: whole, at a JMESPath, or a piece at a time."""

import codecs
import re
import sys
from contextlib import suppress
from typing import Annotated

import msgspec
from django.conf import settings
from msgspec import Meta

from gateway import outcomes
from gateway.models import Blob
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import queries, storage
from runtime import byte_budget, offload

# File stores give `octet-stream` for any file, so the bytes decide for that type too.
_TEXT_TYPE = re.compile(
    r"text/.*|application/octet-stream|.*[/+-](json|jsonl|ndjson|xml|yaml|toml|csv|javascript|sql)"
)
_NOT_TEXT = "This file is not UTF-8 text. Give the user its link, or pass it to another tool."


class Part(msgspec.Struct):
    path: Annotated[str, Meta(max_length=1000, description="JMESPath to what is wanted.")] = ""
    offset: Annotated[int, Meta(ge=0, description="The first character of its text.")] = 0
    limit: Annotated[int, Meta(ge=1, description="How many characters.")] | None = None

    @property
    def is_piece(self) -> bool:
        return bool(self.offset or self.limit)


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
    elif part.is_piece and not part.path and not await _is_string(blob):
        return await _piece_of_file(blob, part)
    await byte_budget.replies().hold(blob.size, blob.agent_id)
    encoded = b"".join([chunk async for chunk in storage.read(blob)])
    if not (part.path or part.is_piece):
        return outcomes.success(msgspec.Raw(encoded))
    return await _query(blob, encoded, part)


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
    return _piece("".join(pieces), end, position)


async def _is_string(blob: Blob) -> bool:
    """A string is read without its quotes and escapes. Any other result is read as its JSON."""
    return [chunk async for chunk in storage.read(blob, 0, 1)] == [b'"']


async def _query(blob: Blob, encoded: bytes, part: Part) -> Outcome:
    query = encoded, part.path or "@", max(blob.size, settings.REACH_MAX_REPLY_BYTES)
    end = part.offset + (part.limit or sys.maxsize)
    try:
        if not part.is_piece:
            value = await offload.in_process(blob.agent_id, queries.value_at, *query)
            return outcomes.success(msgspec.Raw(value))
        piece = slice(part.offset, end)
        text, length = await offload.in_process(blob.agent_id, queries.piece_at, *query, piece)
    except queries.BadQuery as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    except offload.LimitExceeded:
        raise Refusal(Code.TOO_LARGE, "This path gives too much. Ask for fewer values.") from None
    return _piece(text, end, length)


def _piece(text: str, end: int, length: int) -> Outcome:
    outcome = outcomes.success(text)
    outcome.metadata.next_offset = end if end < length else None
    return outcome
