"""The other files of a description that is split, and the limits on reading them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from django.conf import settings
from yarl import URL

from registry.importers import documents
from registry.importers.loosening import Warn
from runtime.errors import ConfigError
from runtime.translation import gettext as _

# Gives the bytes at a URL, or at a path. Raises `ConfigError`. An upload has a mapping instead, by
# relative path, so that none of this machine's files is read.
Read = Callable[[str], bytes] | Mapping[str, bytes]

MAX_FILES = 5000
MAX_SECONDS = 300


class Files:
    """Each file is known by its absolute URL. Without `read`, no other file is read."""

    def __init__(self, source: str, root: Any, size: int, read: Read | None, warn: Warn) -> None:
        self._read, self._warn = read, warn
        is_remote = source.startswith(("http://", "https://"))
        self._folder = None if is_remote else Path(source).parent.resolve()
        self._base = (self._folder / Path(source).name).as_uri() if self._folder else source
        self._parsed = {self._base: root}
        self._bytes_left = settings.REACH_MAX_MANIFEST_BYTES - size
        self._deadline = monotonic() + MAX_SECONDS

    def document(self, reference: str) -> Any:
        """The file that the part of a `$ref` before its `#` names, or None if it is unreadable."""
        location = _join(self._base, reference)
        if location not in self._parsed:
            self._parsed[location] = None
            name = unquote(location.removeprefix(_join(self._base, ".")))
            try:
                document = documents.parse(self._fetch(location, name), name, self._warn)
                _make_references_absolute(document, location)
                self._parsed[location] = document
            except (ConfigError, ValueError, OSError) as error:
                self._warn(_("%(name)s is not read. %(error)s") % {"name": name, "error": error})
        return self._parsed[location]

    def _fetch(self, location: str, name: str) -> bytes:
        if self._read is None:
            raise ConfigError(_("An upload reads no other file. Bundle the description into one."))
        if len(self._parsed) > MAX_FILES or self._bytes_left < 0 or monotonic() > self._deadline:
            raise ConfigError(
                _("The limits are %(files)s files, %(seconds)s s and REACH_MAX_MANIFEST_BYTES.")
                % {"files": f"{MAX_FILES:,}", "seconds": MAX_SECONDS}
            )
        if callable(self._read):
            content = self._read(self._allowed(location))
        elif name in self._read:
            content = self._read[name]
        else:
            raise ConfigError(_("It was not sent with the description."))
        self._bytes_left -= len(content)
        if self._bytes_left < 0:
            raise ConfigError(_("Together, the files are over REACH_MAX_MANIFEST_BYTES."))
        return content

    def _allowed(self, location: str) -> str:
        if self._folder is None:
            if URL(location).origin() != URL(self._base).origin():
                raise ConfigError(_("Only URLs of the description's own origin are fetched."))
            return location.replace(" ", "%20")
        parts = urlsplit(location)
        path = Path(unquote(parts.path)).resolve()
        if parts.scheme != "file" or parts.netloc or not path.is_relative_to(self._folder):
            raise ConfigError(_("Only files in or under the description's own folder are read."))
        if any(part.startswith(".") for part in path.relative_to(self._folder).parts):
            raise ConfigError(_("Hidden files are never read."))
        if not path.is_file():
            raise ConfigError(_("There is no such file."))
        return str(path)


def _join(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference.replace("\\", "/"))
    except ValueError:
        return reference


def _make_references_absolute(document: Any, location: str) -> None:
    """A reference is relative to the file that holds it, which is not known later."""
    waiting, seen = [document], set()
    while waiting:
        if not isinstance(node := waiting.pop(), dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        waiting += node.values() if isinstance(node, dict) else node
        match node:
            case {"$ref": str(reference)} if isinstance(node, dict):
                node["$ref"] = _join(location, reference)
            case {"propertyName": str(), "mapping": dict(mapping)}:
                for value, reference in mapping.items():
                    if is_reference(reference):
                        mapping[value] = _join(location, reference)


def is_reference(target: Any) -> bool:
    """Whether a value in a discriminator's mapping is a reference, and not a schema's name."""
    return isinstance(target, str) and (
        "/" in target or target.endswith((".yaml", ".yml", ".json"))
    )
