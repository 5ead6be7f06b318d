"""Encoding a value for a path, query, header, cookie or form, in OpenAPI's styles."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote

from connectors.http.operations import Placement
from connectors.values import BadValue
from runtime import jsontext

Encoder = Callable[[Any], str]

_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]*").fullmatch
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def plain(value: Any) -> str:
    if isinstance(value, str):
        return value
    # Many servers cannot read an exponent. It is kept only where the digits would be too many.
    if isinstance(value, float) and 1e-40 < abs(value) < 1e40:
        return format(Decimal(repr(value)), "f")
    return jsontext.dumps(value).decode()


def escaped(value: Any) -> str:
    text = value if type(value) is str else plain(value)
    return text if _UNRESERVED(text) else quote(text, safe="")


def pairs(
    name: str, value: Any, placement: Placement | None, encode: Encoder = escaped
) -> Iterator[tuple[str, str]]:
    """Yield raw names with encoded values. A null is left out, because no style can express it."""
    style = placement.style if placement else None
    explode = placement.explode if placement else None
    if value is None:
        return
    if style == "json":
        yield name, encode(jsontext.dumps(value).decode())
    elif not isinstance(value, list | dict):
        yield name, encode(value)
    elif style == "deepObject":
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs(f"{name}[{key}]", item, placement, encode)
    elif explode is False or (explode is None and style in _DELIMITERS):
        if value:
            yield name, _joined(name, _words(value, False, encode), _delimiter(style, encode))
    elif isinstance(value, list):
        yield from ((name, encode(item)) for item in value if item is not None)
    elif style or explode:
        for key, item in value.items():
            yield from pairs(key, item, None, encode)
    else:
        yield name, encode(value)


def single(name: str, value: Any, placement: Placement, encode: Encoder) -> str:
    """Encode a value as one string, for a path segment or a header."""
    style, explode = placement.style, bool(placement.explode)
    if style == "json":
        return encode(jsontext.dumps(value).decode())
    words = _words(value, explode, encode)
    if style != "matrix":
        delimiter = "." if style == "label" and explode else _delimiter(style, encode)
        text = _joined(name, words, delimiter) if isinstance(value, list | dict) else "".join(words)
        return f".{text}" if style == "label" else text
    prefix = ";" if explode and isinstance(value, dict) else f";{encode(name)}="
    return prefix + (prefix if explode else ",").join(words)


def _words(value: Any, explode: bool, encode: Encoder) -> list[str]:
    if isinstance(value, dict):
        given = [(encode(key), encode(item)) for key, item in value.items() if item is not None]
        return ["=".join(pair) for pair in given] if explode else [w for p in given for w in p]
    return [encode(v) for v in (value if isinstance(value, list) else [value]) if v is not None]


def _joined(name: str, words: list[str], delimiter: str) -> str:
    if any(delimiter in word for word in words):
        raise BadValue(name, f"has an item with '{unquote(delimiter)}', which separates its items")
    return delimiter.join(words)


def _delimiter(style: str | None, encode: Encoder) -> str:
    return encode(_DELIMITERS[style]) if style in _DELIMITERS else ","
