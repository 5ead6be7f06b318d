"""Replacing `${NAME}` in the entries whose values differ from one installation to the next."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from runtime.errors import ConfigError, Place, did_you_mean

NAME = "[A-Za-z_][A-Za-z0-9_]*"
# The lists of a manifest that take variables. The others hold text that strangers wrote.
EXPANDED_LISTS = ("connectors", "channels", "hooks", "identity_providers")
# With a second `$`, it stands for the text `${NAME}` itself.
_REFERENCE = re.compile(rf"\$(\$?)\{{({NAME})\}}")


def expand(
    entry: dict[str, Any], variables: Mapping[str, str]
) -> tuple[dict[str, Any], list[ConfigError]]:
    """The entry with its variables replaced, and an error for each one that is not set.

    This works on parsed values, so a variable can never add a key or an item.
    """
    errors = []

    def expand_text(text: str, place: Place) -> str:
        def replace(found: re.Match[str]) -> str:
            is_escaped, name = found.groups()
            if is_escaped:
                return found[0][1:]
            if name not in variables:
                message = (
                    f"{found[0]} is not set. Add --var {name}=VALUE, or write ${found[0]} to keep "
                    f"this text.{did_you_mean(name, variables)}"
                )
                errors.append(ConfigError(message, place))
            return variables.get(name, found[0])

        return _REFERENCE.sub(replace, text)

    return _map_texts(entry, expand_text), errors


def escape(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """A manifest that gives exactly these values when it is applied."""

    def escape_text(text: str, _place: Place) -> str:
        return _REFERENCE.sub(r"$\g<0>", text)

    return {
        key: _map_texts(value, escape_text) if key in EXPANDED_LISTS else value
        for key, value in manifest.items()
    }


def _map_texts(value: Any, change: Callable[[str, Place], str], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change, (*place, index)) for index, item in enumerate(value)]
    return change(value, place) if isinstance(value, str) else value
