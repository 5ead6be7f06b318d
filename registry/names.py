"""Normalising and matching capability names, and converting them to tool names for models."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Annotated

from django.utils.translation import gettext as _
from pydantic import AfterValidator

from runtime.specs import MAX_NAME

MAX_TOOL_NAME = 64
# MCP clients add the server's name. Cursor allows 60 characters for both, and Claude Code sends
# `mcp__agent-reach__` and the tool's name as one name of at most 64.
MAX_MCP_TOOL_NAME = 46
SUGGEST_FROM = 85

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])|[\s-]+")
_NAME = re.compile(r"[a-z][a-z0-9_]*(\.[a-z0-9][a-z0-9_]*)*")
_PATTERN = re.compile(r"[a-z0-9_.*]+")


def normalise(name: str) -> str:
    """Convert to dotted lower snake case. It keeps `*`, so it works on patterns too."""
    segments = _WORD_BREAK.sub("_", name.strip()).lower().split(".")
    return ".".join("_".join(filter(None, segment.split("_"))) for segment in segments)


def interpretations(called: str) -> list[str]:
    """The names that a caller may mean, likeliest first: `a__b` is `a.b`, or else `a_b`."""
    if "." in called or "__" not in called:
        return [normalise(called)]
    return [normalise(called.strip("_").replace("__", ".")), normalise(called)]


def tool_name(name: str, vendor: str = "") -> str:
    """The name in the form that model vendors accept, or with `mcp`, that MCP clients do."""
    spelled = name.replace(".", "__")
    if len(spelled) <= (MAX_MCP_TOOL_NAME if vendor == "mcp" else MAX_TOOL_NAME):
        return spelled
    # No short name holds a '-', so a shortened one cannot collide with it.
    digest = sha256(name.encode()).hexdigest()
    if vendor == "mcp":
        # The end is kept too, since that is where similar names differ.
        return f"{spelled[: MAX_MCP_TOOL_NAME - 28]}-{spelled[-18:]}-{digest[:8]}"
    return f"{spelled[: MAX_TOOL_NAME - 13]}-{digest[:12]}"


def suggestions(name: str, known: Iterable[str]) -> list[str]:
    """The known names that are similar to this one, with the most similar first."""
    from rapidfuzz import fuzz, process  # It takes 4 MB, and most processes never need it.

    near = process.extract(
        name, list(known), scorer=fuzz.ratio, score_cutoff=SUGGEST_FROM, limit=None
    )
    return [candidate for candidate, _score, _index in near]


@lru_cache(maxsize=16384)
def matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Matches a whole name against any of the patterns. A `*` matches dots too."""
    return re.compile("|".join(map(_expression, patterns)) or "(?!)", re.DOTALL)


def overlap(one: str, other: str) -> bool:
    """Whether some name matches both patterns."""
    if "*" not in one or "*" not in other:
        return bool(matcher((one,)).match(other) or matcher((other,)).match(one))
    heads = sorted((one.partition("*")[0], other.partition("*")[0]), key=len)
    tails = sorted((one.rpartition("*")[2], other.rpartition("*")[2]), key=len)
    return heads[1].startswith(heads[0]) and tails[1].endswith(tails[0])


def _expression(pattern: str) -> str:
    first, *rest = map(re.escape, pattern.split("*"))
    if not rest:
        return rf"{first}\Z"
    # Atomic groups keep a pattern with many stars linear.
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + rf".*{rest[-1]}\Z"


def _name(text: str) -> str:
    name = normalise(text)
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        message = _(
            "A name is dotted words of a-z, 0-9 and '_', such as warehouse.query_stock. "
            "It starts with a letter and has at most %d characters."
        )
        raise ValueError(message % MAX_NAME)
    return name


def checked_pattern(text: str) -> str:
    pattern = normalise(text)
    if len(interpretations(text)) > 1:
        raise ValueError(
            f"Write '{interpretations(text)[0]}' or '{pattern}': '__' could mean either."
        )
    if len(pattern) > MAX_NAME or not _PATTERN.fullmatch(pattern):
        raise ValueError(
            _("A pattern is one capability's name, with '*' for any run of characters.")
        )
    return pattern


Name = Annotated[str, AfterValidator(_name)]
Pattern = Annotated[str, AfterValidator(checked_pattern)]
