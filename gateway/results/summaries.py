"""A result that is too long for a model is stored whole, and replaced by a summary."""

import logging
from collections.abc import AsyncIterator
from itertools import islice
from typing import Any

import msgspec

from gateway.invocation import Invocation
from gateway.models import Blob, Call
from gateway.outcomes import Handling, Outcome
from gateway.results import storage
from runtime import jsontext

SUMMARY_CHARS = 2000

# Where data came from: a call in flight, a stored call, or a stored result.
Source = Invocation | Call | Blob

log = logging.getLogger(__name__)


async def store_and_summarise(
    outcome: Outcome, source: Source, handling: Handling, limit: int
) -> None:
    """Summarise each part of a reply that has more than `limit` characters."""

    async def fitted(data: Any) -> Any:
        if not data or len(encoded := jsontext.dumps(data)) <= limit:
            return data
        if (length := len(encoded.decode())) <= limit:
            return data
        reference = await _store(encoded, source, handling)
        outcome.metadata.result_ref = outcome.metadata.result_ref or reference
        return _summary(data, length, reference)

    outcome.data = await fitted(outcome.data)
    if outcome.content and isinstance(text := await fitted(outcome.content), str):
        outcome.content = [{"type": "text", "text": text}]
    if outcome.headers:
        outcome.headers = {name: await fitted(value) for name, value in outcome.headers.items()}
    if outcome.error:
        details = outcome.error.details
        if "result" in details:
            details["result"] = await fitted(details["result"])
        if first := details.get("first_call"):
            details["first_call"] = {key: await fitted(value) for key, value in first.items()}


async def _store(encoded: bytes, source: Source, handling: Handling) -> str | None:
    """Returns the reference. It never raises, since a client would send its write again."""
    blob = storage.new_blob(source.owner, "result.json", "application/json")
    blob.capability, blob.session_id, blob.is_result = source.capability, source.session_id, True
    blob.call_id, blob.handling = source.call_id, msgspec.to_builtins(handling)
    try:
        return (await storage.save(blob, _frames(encoded))).id
    except Exception as error:
        log.warning("A long result could not be stored, so only its summary is sent: %r", error)
        return None


def _summary(data: Any, length: int, reference: str | None) -> str:
    rest = f"Read the rest with result_ref {reference}." if reference else "The rest is not kept."
    opening = (
        f"This is only a summary: the whole result has {length} characters. {rest} "
        "Do not guess at what is left out. It begins: "
    )
    room = SUMMARY_CHARS - len(opening)
    if isinstance(data, str):
        return f"{opening}{data[: room - 1]}…"
    for width in (16, 8, 4, 2, 1):
        if len(text := jsontext.dumps(_outline(data, width, depth=4)).decode()) <= room:
            return opening + text
    return f"{opening}{text[: room - 1]}…"


def _outline(value: Any, width: int, depth: int) -> Any:
    """The start of each list, object and string, with a note of how much is left out."""
    if isinstance(value, str):
        return value if len(value) <= 40 * width else f"{value[: 40 * width]}…"
    if isinstance(value, list):
        kept = [_outline(item, width, depth - 1) for item in value[: width if depth else 0]]
        more = len(value) - len(kept)
        return [*kept, f"… {more} more items"] if more else kept
    if isinstance(value, dict):
        first = islice(value.items(), (10 + width) if depth else 0)
        members = {key[:100]: _outline(item, width, depth - 1) for key, item in first}
        more = len(value) - len(members)
        return members | {"…": f"{more} more keys"} if more else members
    return value


async def _frames(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), storage.FRAME):
        yield content[start : start + storage.FRAME]
