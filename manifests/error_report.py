"""Collecting all the errors of a run, to report them together as `file:line: message`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from manifests.source import ManifestFile
from runtime.errors import ConfigError, ConfigErrors, Place
from runtime.formatting import printable
from runtime.yamltext import BadText


@dataclass(frozen=True)
class Location:
    source: ManifestFile
    place: Place = ()

    def at(self, *steps: str | int) -> "Location":
        return Location(self.source, (*self.place, *steps))

    def __str__(self) -> str:
        return f"{self.source}:{self.source.line(self.place)}"


class ErrorReport:
    def __init__(self) -> None:
        self._found: list[tuple[str, int, str]] = []

    def add(self, where: Location | None, error: ConfigError) -> None:
        if where is None:
            self._found.append(("reach apply", 0, str(error)))
            return
        source = where.source
        for one in error.each():
            if isinstance(one, BadText):
                line = one.line
            else:
                line = source.line(where.place + one.place) if source.text else 0
            self._found.append((str(source), line, str(one)))

    @contextmanager
    def catching(self, where: Location) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.add(where, error)

    def raise_if_any(self) -> None:
        found = sorted(dict.fromkeys(self._found), key=lambda one: one[:2])
        lines = [
            f"{file}:{line}: {text}" if line else f"{file}: {text}" for file, line, text in found
        ]
        if lines:
            raise ConfigErrors([ConfigError(printable(line)) for line in lines])
