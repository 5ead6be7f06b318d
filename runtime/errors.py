"""The errors that every package shares."""

from collections.abc import Iterable

from runtime.translation import gettext as _

Place = tuple[str | int, ...]


class BackendUnavailable(Exception):
    """Postgres, Redis or the file storage did not answer."""


class ConfigError(Exception):
    """Says what is wrong and how to fix it. `place` is the path to the value in its entry."""

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message)
        self.place = place

    def each(self) -> list["ConfigError"]:
        return [self]


class ConfigErrors(ConfigError):
    """Several errors together, so that the operator can correct them all at once."""

    def __init__(self, errors: list[ConfigError]) -> None:
        lines = (
            f"{'.'.join(map(str, one.place))}: {one}" if one.place else str(one) for one in errors
        )
        super().__init__("\n".join(lines))
        self._errors = errors

    def each(self) -> list[ConfigError]:
        return self._errors


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid spelling, or nothing when none is near."""
    from rapidfuzz import fuzz, process  # It takes 4 MB, and most processes never need it.

    nearest = process.extractOne(
        word, list(choices), scorer=fuzz.ratio, processor=str.lower, score_cutoff=60
    )
    return " " + _("Did you mean '%s'?") % nearest[0] if nearest else ""
