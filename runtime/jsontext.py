"""Parsing and encoding JSON, with exact integers of any size and a limit on nesting."""

import re
from decimal import Decimal
from typing import Any

import msgspec
from django.conf import settings

_decode = msgspec.json.Decoder().decode
dumps = msgspec.json.Encoder().encode
sorted_dumps = msgspec.json.Encoder(order="sorted").encode

_LONG_NUMBER = re.compile(rb"[\d.]{19}")
_NOT_SIGNIFICANT = re.compile(r"[eE].*|\D")
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


class BadJson(ValueError):
    pass


class TooDeep(BadJson):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested more than {_max_depth()} levels deep")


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
