"""Collecting all the errors of a run, to report them together as `file:line: message`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from manifests.source import ManifestFile
from runtime.actors import Forbidden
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


class Problem(NamedTuple):
    file: str
    # 0 if it is about no one line.
    line: int
    message: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return printable(f"{where}: {self.message}")


class ManifestErrors(ConfigErrors):
    def __init__(self, problems: list[Problem], *, is_forbidden: bool) -> None:
        super().__init__([ConfigError(str(problem)) for problem in problems])
        self.problems, self.is_forbidden = problems, is_forbidden


class ErrorReport:
    def __init__(self) -> None:
        self._found: list[Problem] = []
        self._closed: set[Location] = set()
        self._is_forbidden = False

    def add(self, where: Location | None, error: ConfigError) -> None:
        if where is None:
            self._found.append(Problem("reach apply", 0, str(error)))
            return
        if where in self._closed:
            return
        self._is_forbidden |= isinstance(error, Forbidden)
        source = where.source
        for one in error.each():
            if isinstance(one, BadText):
                line = one.line
            else:
                line = source.line(where.place + one.place) if source.text else 0
            self._found.append(Problem(str(source), line, str(one)))

    def close(self, where: Location) -> None:
        """Leave out later errors about this entry, which may follow from those it has."""
        self._closed.add(where)

    @contextmanager
    def catching(self, where: Location) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.add(where, error)

    def raise_if_any(self) -> None:
        if found := sorted(dict.fromkeys(self._found), key=lambda one: one[:2]):
            raise ManifestErrors(found, is_forbidden=self._is_forbidden)
