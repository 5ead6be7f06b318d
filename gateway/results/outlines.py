"""The text of a summary, which shows how a long result begins. It may run in a child process."""

from itertools import islice
from typing import Any

import msgspec

from runtime import jsontext

SUMMARY_CHARS = 2000


def summary(encoded: bytes, reference: str | None, *, parse: bool = True) -> str:
    """Without `parse`, it shows the start of the JSON text in place of an outline."""
    length = len(encoded) if encoded.isascii() else len(encoded.decode())
    rest = f"Read the rest with result_ref {reference}." if reference else "The rest is not kept."
    opening = (
        f"This is only a summary: the whole result has {length} characters. {rest} "
        "Do not guess at what is left out. It begins: "
    )
    room = SUMMARY_CHARS - len(opening)
    data = msgspec.json.decode(encoded) if parse else encoded[:room].decode(errors="ignore")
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
