"""Evaluating the paths of a `confirm` check or a `context` read. It may run in a child process."""

from collections.abc import Mapping
from typing import Any

from runtime import jmespaths, jsontext


class _Reply(dict[str, Any]):
    """A check's reply, which notes whether an expectation reads any field that it has."""

    was_read = False

    def get(self, name: str, default: Any = None) -> Any:
        self.was_read |= name != "args" and name in self
        return super().get(name, default)


def pick_arguments(paths: Mapping[str, str], **facts: Any) -> dict[str, Any] | None:
    """None if a value is missing, since the read could then be about something else."""
    picked = {name: jmespaths.pick(path, facts) for name, path in paths.items()}
    return None if None in picked.values() else picked


def check_arguments(
    result: Any, paths: Mapping[str, str], arguments: Any, call_id: str
) -> tuple[dict[str, Any] | None, bool]:
    """The check's arguments, or None if one is missing, and whether they are this call's alone."""
    given = pick_arguments(paths, args=arguments, result=result, call_id=call_id)
    return given, given != pick_arguments(paths, args=arguments)


def shown(data: Any, path: str | None) -> Any:
    """The part of a `context` read's result that a person is shown."""
    data = jsontext.loads_or_text(data) if isinstance(data, str) else data
    return jmespaths.pick(path, data) if path else data


def is_met(data: Any, expect: str, arguments: Any) -> bool | None:
    """None if an empty reply would meet it too, as with null == null."""
    if _holds([] if isinstance(data, list) else {}, expect, arguments):
        return None
    return _holds(data, expect, arguments)


def is_unmet(data: Any, expect: str, arguments: Any) -> bool:
    """A reply of another form than the expectation reads shows nothing."""
    if isinstance(data, dict):
        reply = _Reply(data, args=arguments)
        return not jmespaths.pick(expect, reply) and reply.was_read
    return isinstance(data, list) and not jmespaths.pick(expect, data)


def _holds(data: Any, expect: str, arguments: Any) -> bool:
    if isinstance(data, dict):
        data = data | {"args": arguments}
    return isinstance(data, dict | list) and bool(jmespaths.pick(expect, data))
