"""Refusing path traversal and command injection. An argument's schema decides, not its name."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote

from registry.paths import PARENT_SEGMENT, decoded, within
from registry.validation_errors import MAX_PROBLEMS, Problem, problem
from runtime.schema_lookup import Shape, Shapes
from runtime.subschemas import Path, Schema

# A check returns what is wrong with a text, or None if it is safe.
Check = Callable[[str], str | None]

KIND_MARK = "x-reach-kind"
# Beside the kind `path`: the argument is an absolute path in this folder.
ROOT_MARK = "x-reach-root"

_MAX_LENGTH = 8192
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_EMPTY_OR_DOT_SEGMENT = re.compile(r"(?:^|/)(?:\.\.? *+(?:[/;?#]|\Z)|[/;]|\Z)")
_ROOTED = re.compile(r"\s*+(?:[/~]|[A-Za-z]:|[A-Za-z][A-Za-z0-9+.-]*+:/)")
_WEB_URL = re.compile(r"https?://[^/?#@\\\s]++(?:[/?#][^\\\s]*+)?", re.IGNORECASE)
_DANGEROUS_SCHEME = re.compile(r"\s*+(?:javascript|vbscript|file|jar|gopher|dict):", re.IGNORECASE)
_SHELL_WORD = re.compile(r"(?!-)[\w@%+=:,./-]++")


def _check_steps(text: str, forbidden: re.Pattern[str], message: str) -> str | None:
    if len(text) > _MAX_LENGTH:
        return f"must have at most {_MAX_LENGTH} characters"
    plain = decoded(text)
    if _CONTROL.search(text) or "\0" in plain or "\r" in plain or "\n" in plain:
        return "must not contain control characters"
    if "%" in plain and unquote(plain) != plain:
        return "is percent-encoded too many times; give it plainly"
    return message if forbidden.search(plain) else None


def _check_segment(text: str) -> str | None:
    if text.isalnum() and len(text) <= _MAX_LENGTH:
        return None
    message = 'goes into a URL path, so no part of it between slashes may be empty, "." or ".."'
    return _check_steps(text, _EMPTY_OR_DOT_SEGMENT, message)


def _check_no_parent(text: str) -> str | None:
    return _check_steps(text, PARENT_SEGMENT, 'must not have ".." as a step of its path')


def _check_path(text: str) -> str | None:
    if error := _check_no_parent(text):
        return error
    return "must be a relative path" if _ROOTED.match(decoded(text)) else None


def _check_path_in(root: str, text: str) -> str | None:
    if error := _check_no_parent(text):
        return error
    with suppress(ValueError):
        if within(text, root):
            return None
    return f"must be an absolute path in {root}"


def is_root(value: Any) -> bool:
    return isinstance(value, str) and bool(_ROOTED.match(value)) and not _check_no_parent(value)


def _check_uri(text: str) -> str | None:
    if _CONTROL.search(text):
        return "must not contain control characters"
    if _DANGEROUS_SCHEME.match(text):
        return "must not be a URL that reads local files or runs code"
    if text[:5].lower() == "data:":
        return None
    return _check_no_parent(text.partition("?")[0].partition("#")[0])


def _check_url(text: str) -> str | None:
    if not _WEB_URL.fullmatch(text):
        return "must be an http or https URL with no user name, spaces or backslashes"
    return _check_uri(text)


def _check_shell_word(text: str) -> str | None:
    if not _SHELL_WORD.fullmatch(text):
        return 'must be one word of letters, digits and _@%+=:,./- that does not start with "-"'
    return _check_no_parent(text.replace("=", "/"))


KINDS: dict[str, Check] = {
    "path": _check_path,
    "any_path": _check_no_parent,
    "url": _check_url,
    "shell_word": _check_shell_word,
}
_FORMATS: dict[str, Check] = dict.fromkeys(("uri", "url", "iri"), _check_uri)


def _check_for(node: Schema) -> Check | None:
    if node.get(KIND_MARK) == "path" and ROOT_MARK in node:
        return partial(_check_path_in, node[ROOT_MARK])
    return KINDS.get(node.get(KIND_MARK, "")) or _FORMATS.get(node.get("format", ""))


class Screen:
    """Screens the final arguments of one version of one capability."""

    def __init__(self, schema: Schema, path_arguments: Collection[str]) -> None:
        self._root = Shapes(schema).root
        # An argument that is marked as any path may be absolute, which a part of a path may not.
        self._path_arguments = [
            name
            for name in path_arguments
            if not any(node.get(KIND_MARK) == "any_path" for node in self._root.field(name).nodes)
        ]
        self._plans: dict[Shape, tuple[tuple[Check, ...], bool]] = {}
        _, self._marked = self._plan(self._root)

    def problems(self, arguments: dict[str, Any]) -> list[Problem]:
        """The unsafe values in `arguments`, or an empty list."""
        found = []
        for name in self._path_arguments:
            if name in arguments and (error := _check_path_argument(arguments[name])):
                found.append(problem((name,), error))
        if self._marked:
            found += islice(self._walk(arguments, self._root, (), ()), MAX_PROBLEMS)
        return found

    def _plan(self, shape: Shape) -> tuple[tuple[Check, ...], bool]:
        """The checks for this shape, and whether it or any shape inside it has checks."""
        if shape not in self._plans:
            checks = tuple(filter(None, map(_check_for, shape.nodes)))
            self._plans[shape] = checks, any(map(_check_for, shape.beneath))
        return self._plans[shape]

    def _walk(
        self, value: Any, shape: Shape, path: Path, inherited: tuple[Check, ...]
    ) -> Iterator[Problem]:
        checks, marked = self._plan(shape)
        if inherited:
            checks = tuple(dict.fromkeys(inherited + checks))
        elif not marked:
            return
        if isinstance(value, dict):
            for name, member in value.items():
                yield from self._walk(member, shape.field(name), (*path, name), checks)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._walk(item, shape.item(index), (*path, index), checks)
        elif value is not None:
            for check in checks:
                if error := check(str(value)):
                    yield problem(path, error)
                    break


def _check_path_argument(value: Any) -> str | None:
    if isinstance(value, str):
        return _check_segment(value)
    if isinstance(value, int | float):
        return None
    if not value:
        return "goes into a URL path, so it must not be empty"
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return next(filter(None, map(_check_path_argument, parts)), None)
