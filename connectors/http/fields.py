"""The fields of a query, header, cookie or form: their size limits and name conflicts."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from connectors.base import NotSent, TooLarge
from connectors.http import styles
from connectors.http.operations import Placement

# The name in the request, the value, and the style to encode it in.
Field = tuple[str, Any, Placement | None]


def pairs(
    fields: Iterable[Field], taken: Collection[str] = (), encode: styles.Encoder = styles.escaped
) -> Iterator[tuple[str, str]]:
    """Yield encoded name-value pairs, and reject an exploded object that overrides a field."""
    owners = dict.fromkeys(taken, -1)
    for index, (name, value, placement) in enumerate(fields):
        is_text = type(value) is str and placement is None
        for pair in (
            [(name, encode(value))] if is_text else styles.pairs(name, value, placement, encode)
        ):
            if owners.setdefault(pair[0], index) != index:
                raise override_error(pair[0])
            yield pair


def encoded(fields: Iterable[Field], taken: Collection[str] = (), between: str = "&") -> str:
    return between.join([f"{styles.escaped(name)}={text}" for name, text in pairs(fields, taken)])


def by_name(fields: Iterable[Field]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value, _ in fields:
        if name in values:
            raise override_error(name)
        values[name] = value
    return values


def override_error(name: str) -> NotSent:
    return NotSent(f"an argument would override '{name[:100]}', which is set", transient=False)


# Common servers stop at 8 or 16 KiB.
MAX_URL_CHARACTERS = 65_536
MAX_VALUES = 20_000


def check_size(fields: Iterable[Field], max_characters: int, where: str) -> None:
    """Reject fields so large that encoding them would block the event loop.

    A name counts once for each value under it, because most styles repeat it.
    """
    waiting = [(len(name), value) for name, value, _ in fields]
    values, characters = len(waiting), 0
    while waiting:
        name, value = waiting.pop()
        if not isinstance(value, list | dict):
            characters += name + (len(value) if isinstance(value, str) else 1)
        elif (values := values + len(value)) > MAX_VALUES:
            break
        elif isinstance(value, list):
            waiting += [(name, item) for item in value]
        else:
            waiting += [(name + len(key), item) for key, item in value.items()]
    if values > MAX_VALUES or characters > max_characters:
        limit = f"{MAX_VALUES} values" if values > MAX_VALUES else f"{max_characters} characters"
        raise TooLarge(f"the arguments are past the limit of {limit} for {where}")
