"""The addresses that a browser may be sent back to with an authorization code."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

MAX_LENGTH = 1000
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
# An app's scheme should be a reversed domain name (RFC 8252). These editors' schemes are not.
EDITOR_SCHEMES = ("cursor", "vscode", "vscode-insiders", "vscodium", "windsurf")

# Browsers read backslashes, spaces and escapes in a host differently from Python. With these
# patterns, the host on the consent page is the one that the browser goes to.
_CHARACTERS = re.compile(r"[\w\-.~:/?\[\]@!$&'()*+,;=%]+", re.ASCII)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?", re.ASCII)


def is_acceptable(uri: str) -> bool:
    """Whether a client may register this address: HTTPS, loopback or an app's own scheme."""
    if len(uri) > MAX_LENGTH or not _CHARACTERS.fullmatch(uri):
        return False
    try:
        parts = urlsplit(uri)
        if parts.port == 0:
            return False
    except ValueError:
        return False
    has_host = bool(_HOST_AND_PORT.fullmatch(parts.netloc))
    if parts.scheme in ("http", "https"):
        return has_host and (parts.scheme == "https" or is_loopback(uri))
    return (parts.scheme in EDITOR_SCHEMES or "." in parts.scheme) and (
        has_host or not parts.netloc
    )


def is_registered(uri: str, registered: Iterable[str]) -> bool:
    """The match is exact, except that a program on loopback may listen on any port."""
    return is_acceptable(uri) and _comparable(uri) in map(_comparable, registered)


def is_loopback(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme in ("http", "https") and parts.hostname in LOOPBACK_HOSTS


def is_on_device(uri: str) -> bool:
    """Whether the address leads to a program on the person's own device."""
    return is_loopback(uri) or urlsplit(uri).scheme != "https"


def host_of(uri: str) -> str:
    """What a person is shown. An app is chosen by its scheme, so that is shown too."""
    parts = urlsplit(uri)
    host = parts.hostname or ""
    return host if parts.scheme in ("http", "https") else f"{parts.scheme}://{host}"


def _comparable(uri: str) -> object:
    parts = urlsplit(uri)
    return (
        (parts.scheme, parts.hostname, parts.path or "/", parts.query) if is_loopback(uri) else uri
    )
