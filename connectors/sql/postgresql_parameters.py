"""Writing a parameter as the text of the type that PostgreSQL expects in its place."""

import re
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from psycopg import postgres

from connectors.sql.parameters import Parameter, as_instant, is_timestamp, without_time
from connectors.values import BadValue, decode_base64
from runtime import jsontext

_BOOL, _INT4, _INT8, _NUMERIC = (postgres.types[n].oid for n in ("bool", "int4", "int8", "numeric"))
_ZONED_TIME = re.compile(r"\d\d:\d\d[\d:.]* ?(?:[Zz]|[+-][\d:]+)")


@dataclass(frozen=True, slots=True)
class Type:
    """A built-in type's name, or that of an array's items. It is empty for any other type."""

    name: str = ""
    is_array: bool = False

    @classmethod
    def built_in(cls, oid: int) -> "Type":
        info = postgres.types.get(oid)
        return cls(info.name, oid == info.array_oid) if info else cls()


def literal_type(value: Any) -> int:
    """The type that the same literal would have. Text gets none, so the server infers it."""
    if isinstance(value, bool):
        return _BOOL
    if isinstance(value, int) and value.bit_length() < 64:
        return _INT4 if value.bit_length() < 32 else _INT8
    return _NUMERIC if isinstance(value, int | float) else 0


def depends_on_type(parameter: Parameter) -> bool:
    """Whether the server must be asked which type it expects, before the value can be written."""
    value = parameter.value
    if isinstance(value, str):
        return parameter.format == "base64" or is_timestamp(value) or _is_zoned_time(value)
    return isinstance(value, list)


def to_text(name: str, value: Any, expected: Type, zone: str) -> str:
    """`zone` is the session's time zone."""
    if isinstance(value, list) and expected.is_array:
        return _array(name, value, Type(expected.name), zone)
    if not isinstance(value, str):
        return jsontext.dumps(value).decode()
    if "\0" in value:  # libpq would cut the text there.
        raise BadValue(name, "has the NUL character, which PostgreSQL's text cannot hold")
    # Given these three types, the server would ignore an offset or a time without an error.
    if expected == Type("timestamp") and (instant := as_instant(name, value)):
        try:
            return instant.local_time(ZoneInfo(zone))
        except (ZoneInfoNotFoundError, ValueError):
            raise BadValue(name, f"must be a local time in {zone}, with no offset") from None
    if expected == Type("time") and _is_zoned_time(value):
        raise BadValue(name, "is a time of day with no time zone, so give it with no Z or offset")
    return without_time(name, value) if expected == Type("date") else value


def with_bytes(parameter: Parameter, expected: Type) -> Any:
    """The parameter's value, with Base64 rewritten in hex if the server expects bytes."""

    def convert(value: Any) -> Any:
        if isinstance(value, str):
            return f"\\x{decode_base64(parameter.name, value).hex()}"
        return list(map(convert, value)) if isinstance(value, list) else value

    is_bytes = parameter.format == "base64" and expected.name == "bytea"
    return convert(parameter.value) if is_bytes else parameter.value


def _is_zoned_time(text: str) -> bool:
    return bool(_ZONED_TIME.fullmatch(text))


def _array(name: str, items: list[Any], item_type: Type, zone: str) -> str:
    def element(item: Any) -> str:
        if item is None:
            return "NULL"
        if item_type.name in ("json", "jsonb"):
            text = jsontext.dumps(item).decode()
        elif isinstance(item, list):
            return _array(name, item, item_type, zone)
        else:
            text = to_text(name, item, item_type, zone)
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, items)) + "}"
