"""Reading a description, and following the references inside it."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin

from registry.importers import documents
from registry.importers.loosening import Warn
from registry.importers.openapi.files import Files, Read
from runtime.errors import ConfigError
from runtime.subschemas import resolve
from runtime.translation import gettext as _

Node = dict[str, Any]


class Unsupported(Exception):
    """One operation cannot be imported. The message gives the reason."""


class Description:
    def __init__(
        self, document: bytes, source: str, read: Read | None = None, warn: Warn = lambda _: None
    ) -> None:
        root = documents.parse(document, source, warn)
        version = str(mapping(root).get("openapi") or mapping(root).get("swagger"))
        if not re.match(r"v?[23](\.|$)", version):
            raise ConfigError(
                _(
                    "%(source)s is not an API description: it has no 'openapi: 3.x' or 'swagger: "
                    "2.0'."
                )
                % {"source": source}
            )
        self.root: Node = root
        self.source = source
        # The operation that is being converted, which each warning names.
        self.operation = ""
        self._warn = warn
        self.is_swagger = version.lstrip("v").startswith("2")
        self._files = Files(source, root, len(document), read, warn)
        # Bundlers also allow a reference in place of these mappings.
        self._inline(root, "paths", "components", "definitions", "securityDefinitions")
        components = mapping(root.get("components"))
        self._inline(components, "schemas", "parameters", "requestBodies", "securitySchemes")
        for schemes in (components.get("securitySchemes"), root.get("securityDefinitions")):
            self._inline(mapping(schemes), *mapping(schemes))

    def warn(self, message: str) -> None:
        self._warn(f"{self.operation}: {message}")

    def target(self, reference: str) -> Node | None:
        """What a `$ref` names, or None when the description lacks it."""
        file, _, fragment = reference.partition("#")
        document = self._files.document(file) if file else self.root
        with suppress(LookupError):
            return resolve(document, f"#{fragment}") if isinstance(document, dict) else None
        return None

    def schema_named(self, reference: str) -> Node | None:
        """For a `$ref` that is a bare name, is not escaped, or is in another version's form."""
        name = re.sub(r"^#/(definitions|\$defs|components/schemas)/", "", reference)
        for section in (
            mapping(self.root.get("components")).get("schemas"),
            self.root.get("definitions"),
        ):
            if found := mapping(section).get(name) or mapping(section).get(unquote(name)):
                return mapping(found)
        return None

    def _inline(self, holder: Node, *keys: str) -> None:
        for key in holder.keys() & keys:
            with suppress(Unsupported):
                holder[key] = self.dereference(holder[key])

    def dereference(self, value: Any) -> Node:
        """Follow the `$ref` of a path, parameter, body or response, if it has one."""
        node, seen = mapping(value), set()
        while reference := text(node.get("$ref")):
            if reference in seen or (target := self.target(reference)) is None:
                raise Unsupported(
                    _("it refers to %(reference)s, which is not defined or was not read")
                    % {"reference": reference}
                )
            seen.add(reference)
            node = target | {key: item for key, item in node.items() if key != "$ref"}
        return node

    def servers(self, *holders: Node) -> list[str]:
        """The base URLs of the first of `holders` that has any, or else of the description."""
        if self.is_swagger:
            schemes = items(self.root.get("schemes"))
            scheme = "http" if "http" in schemes and "https" not in schemes else "https"
            host = text(self.root.get("host"))
            path = "/" + text(self.root.get("basePath")).lstrip("/")
            urls = [f"{scheme}://{host.rpartition('://')[2]}{path}" if host else path]
        else:
            lists = (items(holder.get("servers")) for holder in (*holders, self.root))
            urls = [_server_url(mapping(one)) for one in next(filter(None, lists), [])] or ["/"]
        return [join_url(self.source, url).rstrip("/") for url in urls]


def join_url(base: str, url: str) -> str:
    try:
        return urljoin(base, url) if re.match("https?://", base) else url
    except ValueError:
        return url


# Published descriptions often hold a null or a wrong type. These three read that as empty.
def mapping(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    return value.replace("\0", "") if isinstance(value, str) else ""


def shorten(prose: str, limit: int) -> str:
    """The text on one line, truncated at the end of a sentence if possible."""
    prose = " ".join(prose.split())
    if len(prose) <= limit:
        return prose
    end = max(prose.rfind(stop, limit // 3, limit) for stop in (". ", "。"))
    return prose[: end + 1] if end > 0 else prose[: limit - 1] + "…"


def _server_url(server: Node) -> str:
    url = text(server.get("url")).strip()
    for name, variable in mapping(server.get("variables")).items():
        url = url.replace(f"{{{name}}}", str(mapping(variable).get("default", "")))
    return url
