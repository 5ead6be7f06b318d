"""Conversions of an argument's value that several connectors share."""

from base64 import b64decode

from connectors.base import NotSent

_FROM_URL_SAFE = str.maketrans("-_", "+/", "\r\n")


class BadValue(NotSent):
    """An argument's value cannot reach its destination with the same meaning."""

    def __init__(self, name: str, cause: str) -> None:
        self.name, self.cause = name[:100], cause
        super().__init__(f"the argument '{self.name}' {cause}", transient=False)


def decode_base64(name: str, text: str) -> bytes:
    """Either alphabet is accepted, with or without padding. No other character is skipped."""
    letters = text.translate(_FROM_URL_SAFE).rstrip("=")
    try:
        return b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except ValueError:
        raise BadValue(name, "must be Base64") from None
