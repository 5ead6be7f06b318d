"""Querying a JSON document. A child process runs this, since a short path can need gigabytes."""

import codecs

import msgspec

from runtime import jmespaths, jsontext
from runtime.offload import LimitExceeded


class BadQuery(Exception):
    pass


def value_at(encoded: bytes, path: str, max_bytes: int) -> bytes:
    """The value at a JMESPath, as JSON."""
    try:
        data = msgspec.json.decode(encoded.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        raise BadQuery("This file is not JSON. Read it without a path.") from None
    try:
        value = jsontext.dumps(jmespaths.pick(jmespaths.checked(path), data))
    except (TypeError, OverflowError, UnicodeError, RecursionError):
        # A path can give a function, or half of a surrogate pair.
        raise BadQuery("This path does not give a JSON value.") from None
    except ValueError as error:
        raise BadQuery(str(error)) from None
    if len(value) > max_bytes:
        raise LimitExceeded
    return value


def piece_at(encoded: bytes, path: str, max_bytes: int, piece: slice) -> tuple[str, int]:
    """A piece of the value's text, and the length of the whole text."""
    value = value_at(encoded, path, max_bytes)
    text = msgspec.json.decode(value) if value.startswith(b'"') else value.decode()
    return text[piece], len(text)
