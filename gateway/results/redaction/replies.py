"""Redacting each part of an outcome, a chunk or a question that can hold an upstream's words."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import msgspec

from gateway import outcomes
from gateway.outcomes import Code, Handling, Outcome
from gateway.results.redaction import values
from gateway.results.redaction.chunks import MAX_INLINE_BYTES, without_split_values
from gateway.results.redaction.detectors import (
    MARK,
    Detectors,
    applied,
    detectors_for,
    start_of_last_word,
)
from runtime import jsontext, large_json

T = TypeVar("T")

# How much of an error's body its message quotes.
MAX_QUOTE = 300
# No connector cuts an error that is shorter than this.
PERHAPS_CUT = 900


async def outcome(demanded: Handling, given: Outcome, agent: Hashable) -> Outcome:
    """It changes none of the outcome's parts in place. Raises `offload.LimitExceeded`."""
    if size := large_json.size_of(*outcomes.parts_of(given)):
        return await large_json.run(agent, size, _redact_large_outcome, demanded, given)
    await _run(partial(_redact_outcome, is_chunks=demanded.is_chunks), demanded, given)
    return given


async def chunk(demanded: Handling, data: Any) -> Any:
    return await _run(values.redacted, demanded, data) if demanded.redacts else data


async def question(demanded: Handling, params: dict[str, Any]) -> dict[str, Any]:
    return await _run(_question, demanded, params) if demanded.redacts else params


async def _run(redact: Callable[[Detectors, Any], T], demanded: Handling, data: Any) -> T:
    if len(jsontext.dumps(data)) > MAX_INLINE_BYTES:
        return await asyncio.to_thread(redact, detectors_for(demanded), data)
    return redact(detectors_for(demanded), data)


def _redact_large_outcome(demanded: Handling, given: Outcome) -> Outcome:
    parsed = outcomes.map_parts(given, large_json.unpacked)
    _redact_outcome(detectors_for(demanded), parsed, demanded.is_chunks)
    return outcomes.map_parts(parsed, large_json.packed)


def _redact_outcome(detectors: Detectors, given: Outcome, is_chunks: bool | None) -> None:
    parts = {key: getattr(given, key) for key in ("data", "content", "headers", "message")}
    parts["error"] = given.error and msgspec.to_builtins(given.error)
    parts = _parts(detectors, {key: part for key, part in parts.items() if part}, is_chunks)
    if given.error:
        given.error = msgspec.structs.replace(given.error, details=parts.pop("error")["details"])
    for key, part in parts.items():
        setattr(given, key, part)
    if given.original:
        given.original = {key: _result(detectors, part) for key, part in given.original.items()}
    if given.metadata.output_mismatch:  # Its path is made of the result's keys.
        given.metadata.output_mismatch = "The result does not fit the output schema"


def _parts(detectors: Detectors, parts: dict[str, Any], is_chunks: bool | None) -> dict[str, Any]:
    """The parts of an outcome or of a `first_call`. The gateway's own keys and ids are kept."""
    new = dict(parts)
    for key in parts.keys() & {"data", "content", "headers"}:
        new[key] = _result(detectors, parts[key], is_chunks if key == "data" else None)
    if not (error := parts.get("error")):
        if "message" in parts:
            [new["message"]] = detectors.redacted([parts["message"]])
        return new
    details = dict(error["details"])
    new["error"] = error | {"details": details}
    if "result" in details:
        details["result"] = _result(detectors, details["result"], is_chunks)
    if first := details.get("first_call"):
        details["first_call"] = _parts(detectors, first, is_chunks)
    if body := details.get("body", ""):
        details["body"] = _error_body(detectors, body)
    if error["code"] != Code.DUPLICATE and (message := parts.get("message")):
        # The quote is cut from the redacted body, so that it cannot end inside a value.
        before, quote, after = message.partition(f": {body[:MAX_QUOTE]}" if body else "\0")
        quote = f": {details['body'][:MAX_QUOTE]}" if body and quote else quote
        new["message"] = quote.join(detectors.redacted([before, after]))
    return new


def _result(detectors: Detectors, data: Any, is_chunks: bool | None = None) -> Any:
    return values.redacted(detectors, without_split_values(detectors, data, is_chunks))


def _error_body(detectors: Detectors, body: str) -> str:
    """If it may have been cut, its last word is hidden too, since that may be part of a value."""
    edits = detectors.edits([body]).get(0, [])
    if len(body) >= PERHAPS_CUT and (start := start_of_last_word(body)) < len(body):
        edits = sorted([*edits, (start, len(body), MARK)])
    return applied(body, edits)


def _question(detectors: Detectors, params: dict[str, Any]) -> dict[str, Any]:
    """A form may ask for a hidden field, but may not show its present value."""
    shown: dict[str, Any] = values.redacted(detectors, params, by_name=False)
    match shown.get("requestedSchema"):
        case {"properties": dict(properties)}:
            for name, described in properties.items():
                if detectors.hides(name) and isinstance(described, dict):
                    described.pop("default", None)
    return shown
