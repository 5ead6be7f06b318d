"""The values that a statement is given, and the conversions that every database needs."""

import re
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Literal

from connectors.values import BadValue, decode_base64
from runtime import jsontext
from runtime.schema_lookup import Shape

# What a string stands for, if its schema says so.
Format = Literal["base64", "date", "date-time"] | None

_TIMESTAMP = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)[T ](?P<time>\d\d:\d\d(?::\d\d)?)(?P<fraction>\.\d{1,9})?"
    r" ?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Parameter:
    """An argument's JSON value, or one item of it in `IN (…)`."""

    name: str
    value: Any
    format: Format = None

    def scalar(self) -> str | bytes | int | float | None:
        """The value for a database that does not say which type it expects."""
        if isinstance(self.value, dict | list):
            return jsontext.dumps(self.value).decode()
        if isinstance(self.value, str) and self.format == "base64":
            return decode_base64(self.name, self.value)
        if isinstance(self.value, str) and self.format == "date":
            return without_time(self.name, self.value)
        return self.value  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Instant:
    """A timestamp that has `Z` or an offset."""

    name: str
    moment: datetime
    fraction: str  # This stays text, because `datetime` holds only six digits.

    def local_time(self, zone: tzinfo) -> str:
        try:
            local = self.moment.astimezone(zone).replace(tzinfo=None)
        except OverflowError:
            raise BadValue(self.name, "is outside the years 1 to 9999") from None
        return f"{local}{self.fraction}"


def declared_format(shape: Shape) -> Format:
    """The format of an argument, or of its items."""
    for node in (*shape.nodes, *shape.item(0).nodes):
        if node.get("contentEncoding") == "base64" or node.get("format") == "byte":
            return "base64"
        if node.get("format") in ("date", "date-time"):
            return "date" if node["format"] == "date" else "date-time"
    return None


def is_timestamp(value: Any) -> bool:
    return isinstance(value, str) and bool(_TIMESTAMP.fullmatch(value))


def has_zone(value: Any) -> bool:
    found = _TIMESTAMP.fullmatch(value) if isinstance(value, str) else None
    return bool(found and found["zone"])


def as_instant(name: str, value: Any) -> Instant | None:
    found = _TIMESTAMP.fullmatch(value) if isinstance(value, str) else None
    if not (found and found["zone"]):
        return None
    try:
        moment = datetime.fromisoformat(f"{found['date']}T{found['time']}{found['zone'].upper()}")
    except ValueError:
        raise BadValue(name, "is not a valid date and time") from None
    return Instant(name, moment, found["fraction"] or "")


def without_time(name: str, text: str) -> str:
    """The date of a timestamp at midnight. Any other time would be dropped, so it is refused."""
    if not (found := _TIMESTAMP.fullmatch(text)):
        return text
    if f"{found['time']}{found['fraction'] or ''}".strip("0:."):
        raise BadValue(name, "is a date, so give it as YYYY-MM-DD with no time")
    return found["date"]
