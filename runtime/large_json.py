"""Working on a large JSON value without holding up the event loop.

Parsed JSON takes about ten times the memory of its text, and parsing it keeps the GIL. So a large
value travels as a `LargeJson`, and is parsed only inside the function that `transform` runs.
"""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, TypeVar

import msgspec

from runtime import jsontext, offload
from runtime.jsontext import LargeJson

Result = TypeVar("Result")

# Work on this many bytes or fewer runs on the event loop.
LARGE_BYTES = 128 * 1024
# Up to this size a thread is enough, since one call into C then takes only milliseconds.
_MAX_THREAD_BYTES = 1024 * 1024

# About how long a sample is. That is far more than the audit log keeps of it.
_SAMPLE_CHARS, _SAMPLE_STRING_CHARS, _SAMPLE_WIDTH, _CHARS_A_VALUE = 10_000, 1000, 500, 8


def packed(value: Any) -> Any:
    """The value itself if it is small, and else a `LargeJson`."""
    if type(value) is LargeJson or len(text := jsontext.dumps(value)) <= LARGE_BYTES:
        return value
    return LargeJson(text, _sample(value))


def unpacked(value: Any) -> Any:
    return msgspec.json.decode(value.text) if type(value) is LargeJson else value


async def unpacked_if_quick(agent: Hashable, value: Any) -> Any:
    """The parsed value, unless it has so many members that parsing would hold up the event loop."""
    if size_of(value) > _MAX_THREAD_BYTES:
        try:
            if not await transform(agent, _has_few_values, value):
                return value
        except offload.LimitExceeded:
            return value
    return unpacked(value)


def size_of(*values: Any) -> int:
    """The bytes of those values that are large."""
    return sum(len(value.text) for value in values if type(value) is LargeJson)


async def transform(agent: Hashable, work: Callable[..., Any], value: Any, *more: Any) -> Any:
    """`work(value, *more)`, where `value` may be large. See `call_and_pack` and `run`."""
    if type(value) is not LargeJson:
        return work(value, *more)
    return await run(agent, len(value.text), call_and_pack, work, value, *more)


async def run(agent: Hashable, size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Run work on `size` bytes off the event loop. It must suit `offload.in_process`."""
    runner = offload.in_process if size > _MAX_THREAD_BYTES else offload.in_thread
    return await runner(agent, work, *arguments)


def call_and_pack(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call `work` with parsed arguments. Its result is packed, or each member of a tuple."""
    result = work(*map(unpacked, arguments))
    return tuple(map(packed, result)) if type(result) is tuple else packed(result)


def _has_few_values(value: Any) -> bool:
    return jsontext.within(value, depth=offload.MANY_VALUES, count=offload.MANY_VALUES)


def _sample(whole: Any) -> Any:
    """A copy of the value's start. An object keeps its keys, since masking depends on them."""
    left = _SAMPLE_CHARS

    def cut(text: str) -> str:
        nonlocal left
        left -= min(len(text), _SAMPLE_STRING_CHARS)
        return text[:_SAMPLE_STRING_CHARS]

    def copy(value: Any) -> Any:
        nonlocal left
        if (left := left - _CHARS_A_VALUE) < 0:
            return "…"
        if isinstance(value, dict):
            members = islice(value.items(), _SAMPLE_WIDTH)
            return {cut(key): copy(member) for key, member in members}
        if isinstance(value, list):
            return [copy(item) for item in value[:_SAMPLE_WIDTH] if left > _CHARS_A_VALUE]
        if isinstance(value, LargeJson):
            return value.sample
        return cut(value) if isinstance(value, str) else value

    return copy(whole)
