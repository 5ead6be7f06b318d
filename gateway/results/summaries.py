"""A result that is too long for a model is stored whole, and replaced by a summary."""

import asyncio
import logging
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from django.db.models.functions import Now

from connectors.files import in_pieces
from gateway.invocation import Invocation
from gateway.models import Blob, Call
from gateway.outcomes import Handling, Outcome
from gateway.results import outlines, storage
from gateway.results.handling import of_blob
from runtime import jsontext, keyring, large_json, offload
from runtime.orm_threads import run_orm

# Where data came from: a call in flight, a stored call, or a stored result.
Source = Invocation | Call | Blob

_MAX_BYTES_A_CHARACTER = 4
_storing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

log = logging.getLogger(__name__)


async def store_and_summarise(
    outcome: Outcome, source: Source, handling: Handling, limit: int
) -> None:
    """Summarise each part of a reply that has more than `limit` characters."""
    details = outcome.error.details if outcome.error else {}
    first = details.get("first_call", {})

    async def fitted(data: Any) -> Any:
        encoded = data.text if type(data) is jsontext.LargeJson else jsontext.dumps(data)
        if _fits(encoded, limit):
            return data
        blob = _new_blob(source, handling)
        reference = await _store_once(blob, encoded, first.get("call_id", outcome.metadata.call_id))
        outcome.metadata.result_ref = outcome.metadata.result_ref or reference
        return await _summary(blob.agent_id, encoded, reference)

    outcome.data = await fitted(outcome.data)
    if outcome.content and isinstance(text := await fitted(outcome.content), str):
        outcome.content = [{"type": "text", "text": text}]
    if outcome.headers:
        outcome.headers = {name: await fitted(value) for name, value in outcome.headers.items()}
    if "result" in details:
        details["result"] = await fitted(details["result"])
    if first:
        details["first_call"] = {key: await fitted(value) for key, value in first.items()}


def _fits(encoded: bytes, limit: int) -> bool:
    size = len(encoded)
    return size <= limit or (
        size <= limit * _MAX_BYTES_A_CHARACTER and len(encoded.decode()) <= limit
    )


def _new_blob(source: Source, handling: Handling) -> Blob:
    blob = storage.new_blob(source.owner, "result.json", "application/json")
    blob.capability, blob.session_id, blob.is_result = source.capability, source.session_id, True
    blob.call_id, blob.handling = source.call_id, msgspec.to_builtins(handling)
    return blob


async def _store_once(blob: Blob, encoded: bytes, call_id: str | None) -> str | None:
    """Returns the reference. It never raises, since a client would send its write again.

    Each poll and repeat of a call finds the first one's copy by its digest.
    """
    content = await offload.in_thread(blob.agent_id, keyring.current().digest, b"result", encoded)
    rules = msgspec.structs.astuple(of_blob(blob))
    blob.digest = blob.owner.digest(b"result", call_id, blob.session_id, rules, content)
    copies = Blob.objects.filter(digest=blob.digest, expires_at__gt=Now() + storage.LIFETIME / 2)
    try:
        async with _storing.setdefault(blob.digest, asyncio.Lock()):
            copy = await run_orm(copies.first)
            return (copy or await storage.save(blob, in_pieces(encoded), len(encoded))).id
    except Exception as error:
        log.warning("A long result could not be stored, so only its summary is sent: %r", error)
        return None


async def _summary(agent: int, encoded: bytes, reference: str | None) -> str:
    try:
        return await large_json.run(agent, len(encoded), outlines.summary, encoded, reference)
    except offload.LimitExceeded:
        return outlines.summary(encoded, reference, parse=False)
