"""Redacting a JSON value: its strings, its numbers, its keys and its named fields."""

from typing import Any

import msgspec

from gateway.results.redaction.detectors import MARK, Detectors, applied, is_own_reference
from runtime import jsontext

# No shorter or longer number is a phone, card or identity number.
_LEAST, _MOST = 10**10, 10**19


class _NotPlainJson(Exception):
    """A value has a type that parsing JSON never gives, such as a tuple or a Decimal."""


class _Keys(dict[str, bool]):
    """Each key that was seen, and whether its value is hidden."""

    def __init__(self, detectors: Detectors | None) -> None:
        self._detectors = detectors

    def __missing__(self, key: str) -> bool:
        if not isinstance(key, str):
            raise _NotPlainJson
        return self.setdefault(key, bool(self._detectors and self._detectors.hides(key[-200:])))


def redacted(detectors: Detectors, value: Any, *, by_name: bool = True) -> Any:
    """A copy. A value with other types than JSON's is searched as the caller would get it."""
    try:
        return _redacted(detectors, value, by_name)
    except _NotPlainJson:
        return _redacted(detectors, msgspec.json.decode(jsontext.dumps(value)), by_name)


def _redacted(detectors: Detectors, value: Any, by_name: bool) -> Any:
    """All its texts are searched at once, which is far faster than one at a time."""
    is_hidden = _Keys(detectors if by_name else None)
    containers: list[Any] = [root := [value]]
    texts: list[str] = []
    holders: list[Any] = []
    keys: list[Any] = []
    key: Any
    for container in containers:  # It grows as the loop runs.
        is_object = type(container) is dict
        for key, item in container.items() if is_object else enumerate(container):
            kind = type(item)
            if is_object and is_hidden[key] and _reveals(detectors, key, item):
                container[key] = MARK
            elif kind is str:
                texts.append(item)
                holders.append(container)
                keys.append(key)
            elif kind is dict or kind is list:
                container[key] = item = item.copy()
                containers.append(item)
            elif kind is int or kind is float:
                if _LEAST <= abs(item) < _MOST:
                    texts.append(str(abs(item)).removesuffix(".0"))
                    holders.append(container)
                    keys.append(key)
            elif kind is not bool and item is not None:
                raise _NotPlainJson

    count, new_keys = len(texts), {}
    texts += is_hidden
    for index, edits in detectors.edits(texts).items():
        if index < count:
            holders[index][keys[index]] = applied(texts[index], edits)
        else:
            new_keys[texts[index]] = applied(texts[index], edits)
    for container in containers if new_keys else ():
        if type(container) is dict and not new_keys.keys().isdisjoint(container):
            _rename(container, new_keys)
    return root[0]


def _reveals(detectors: Detectors, key: str, value: Any) -> bool:
    """A flag such as `has_password` reveals nothing, unless a rule names that very field."""
    if isinstance(value, bool):
        return detectors.is_field(key)
    return value is not None and not is_own_reference(value)


def _rename(members: dict[str, Any], new_keys: dict[str, str]) -> None:
    """Keys that have become equal get a number, so that no member is lost."""
    items = list(members.items())
    members.clear()
    for key, item in items:
        name = new_keys.get(key, key)
        members[f"{name} {len(members) + 1}" if name in members else name] = item
