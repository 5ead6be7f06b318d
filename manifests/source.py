"""Loading a YAML or JSON manifest file, and finding the line of a value in it."""

import json
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from django.conf import settings

from runtime import jsontext, yamltext
from runtime.errors import ConfigError, Place
from runtime.yamltext import BadText

STDIN = Path("-")


@dataclass(eq=False)
class ManifestFile:
    """A file whose `content` is given is never opened, and its path only names it."""

    path: Path
    content: bytes | None = None
    text: str = field(default="", init=False)

    def __str__(self) -> str:
        return "stdin" if self.path == STDIN else str(self.path)

    def read(self) -> None:
        raw = read_file(self.path, called="This") if self.content is None else self.content
        self.text = _decode(raw)

    def load(self) -> Any:
        self.read()
        if not self._is_json():
            return yamltext.loads(self.text)
        try:
            json.loads(
                self.text, object_pairs_hook=_refuse_repeated_keys, parse_constant=_refuse_constant
            )
            return jsontext.loads(self.text)
        except json.JSONDecodeError as error:
            is_named = self._is_named_json()
            if self.text.startswith(("//", "/*", "#") if is_named else ("//", "/*"), error.pos):
                message = "JSON has no comments. Remove this one, or write the manifest as YAML."
                raise BadText(message, error.lineno) from None
            if is_named:
                invalid = BadText(f"This is not valid JSON: {error.msg}.", error.lineno)
                raise yamltext.fence_error(self.text) or invalid from None
            return yamltext.loads(self.text)
        except (ValueError, RecursionError) as error:
            yamltext.loads(self._as_yaml())  # This raises an error that gives the line.
            raise ConfigError(f"This cannot be used: {error}.") from None

    def line(self, place: Place) -> int:
        """The line of this place, or of the nearest enclosing place that the file holds."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    @cached_property
    def _lines(self) -> dict[Place, int]:
        return yamltext.lines(self._as_yaml() if self._is_json() else self.text)

    def _is_json(self) -> bool:
        return self._is_named_json() or bool(re.match(r"\s*(\{|/[/*])", self.text))

    def _is_named_json(self) -> bool:
        return self.path.suffix.lower() == ".json"

    def _as_yaml(self) -> str:
        """The same JSON on the same lines, without the tabs and surrogates that YAML refuses."""
        return re.sub(r"\\u(?=[dD][89a-fA-F])", "u", self.text.replace("\t", " "))


def read_file(path: Path, called: str) -> bytes:
    """Read at most one byte over the size limit, so that the caller can refuse a larger file."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            return file.read(settings.REACH_MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{called} cannot be read: {error.strerror}.") from None


def _decode(raw: bytes) -> str:
    if len(raw) > settings.REACH_MAX_MANIFEST_BYTES:
        raise ConfigError(f"This {yamltext.too_large()}")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadText("This is not UTF-8 text. Save the file with that encoding.", line) from None


def _refuse_constant(word: str) -> NoReturn:
    raise ConfigError(f"JSON has no {word}. Give a number, or leave the key out.")


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
