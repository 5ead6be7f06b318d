"""Parsing and encoding JSON, with exact integers of any size and a limit on nesting."""

import re
import secrets
from decimal import Decimal
from typing import Any

import msgspec

from runtime.cached_settings import settings


class LargeJson:
    """A value that is kept as its JSON text. `runtime.large_json` makes one and works on it."""

    __slots__ = ("id", "sample", "text")

    def __init__(self, text: bytes, sample: Any = None) -> None:
        self.id, self.text = secrets.token_hex(16), text
        # A parsed copy of its start, for the audit log.
        self.sample = sample


def _as_raw(value: Any) -> msgspec.Raw:
    if not isinstance(value, LargeJson):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(value.text)


_decoder = msgspec.json.Decoder()
_decode = _decoder.decode
dumps = msgspec.json.Encoder(enc_hook=_as_raw).encode
sorted_dumps = msgspec.json.Encoder(enc_hook=_as_raw, order="sorted").encode

_LONG_NUMBER = re.compile(rb"[\d.]{19}")
_NOT_SIGNIFICANT = re.compile(r"[eE].*|\D")
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


class BadJson(ValueError):
    pass


class TooDeep(BadJson):
    def __str__(self) -> str:
        return f"JSON is nested more than {_max_depth()} levels deep"


class Inexact(BadJson):
    pass


def loads(text: str | bytes, *, exact: bool = False, depth: int = 0) -> Any:
    """Parse JSON that came from outside. With `exact`, refuse a number that would lose digits.

    `depth` is the number of levels that the value will later be nested in.
    """
    try:
        raw = text.encode() if isinstance(text, str) else text
        value = _decode(raw)
    except RecursionError:
        raise TooDeep from None
    except ValueError as error:
        raise BadJson(_explain(error)) from None
    limit = _max_depth() - depth
    if raw.count(b"[") + raw.count(b"{") > limit and not within(value, depth=limit):
        raise TooDeep
    if exact and _LONG_NUMBER.search(raw):
        _check_numbers(raw)
    return value


def loads_own_lines(text: bytes) -> list[Any]:
    """Parse values that `dumps` wrote, one on each line."""
    return _decoder.decode_lines(text)


def within(value: Any, *, depth: int, count: float = float("inf")) -> bool:
    """Whether `value` nests no deeper than `depth` and holds no more than `count` values."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        if not level or (count := count - sum(map(len, level))) < 0:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
    return not level


def loads_or_text(text: str) -> Any:
    """What the text holds if it is JSON, and else the text itself."""
    try:
        return loads(text)
    except BadJson:
        return text


def without_comments(text: str) -> str:
    """JSON as editors allow it, with spaces in place of its comments and trailing commas."""

    def blank(found: re.Match[str]) -> str:
        return re.sub(".", " ", found[1]) if found[1] else found[0]

    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))


def has_nul(value: Any) -> bool:
    # With the escaped backslashes gone, only a real NUL is spelled this way.
    return b"\\u0000" in dumps(value).replace(b"\\\\", b"")


def _check_numbers(raw: bytes) -> None:
    literals: list[str] = []
    msgspec.json.Decoder(float_hook=literals.append).decode(raw)
    for literal in literals:
        # Some programs print a double with up to 17 digits, so that many are accepted.
        digits = _NOT_SIGNIFICANT.sub("", literal).strip("0")
        if len(digits) > 17 and Decimal(literal) != float(literal):
            raise Inexact(f"The number {literal[:40]} has more digits than can be passed on")


def _max_depth() -> int:
    return int(settings.REACH_MAX_DEPTH) if settings.configured else 64


def _explain(error: ValueError) -> str:
    if "truncated" in str(error):  # msgspec says the same of half a surrogate pair
        return "JSON is cut short, or holds a lone surrogate"
    return str(error)
