"""Reading a description, and following the references inside it."""

import re
from typing import Any
from urllib.parse import urljoin

from django.conf import settings

from runtime import jsontext, yamltext
from runtime.errors import ConfigError
from runtime.subschemas import resolve

Node = dict[str, Any]


class Unsupported(Exception):
    """One operation cannot be imported. The message gives the reason."""


class Description:
    def __init__(self, document: bytes, source: str) -> None:
        root = _parse(document, source)
        version = str(mapping(root).get("openapi") or mapping(root).get("swagger"))
        if not re.match(r"3\.\d|2(\.0)?$", version):
            raise ConfigError(
                f"{source} is not an API description: it has no 'openapi: 3.x' or 'swagger: 2.0'."
            )
        self.root: Node = root
        self.source = source
        self.is_swagger = version.startswith("2")

    def target(self, reference: str) -> Node | None:
        """What a `$ref` names, or None when the description lacks it."""
        if not reference.startswith("#"):
            raise Unsupported(
                f"it refers to {reference}, and other files are not fetched; "
                "bundle the description into one file"
            )
        try:
            return resolve(self.root, reference)
        except LookupError:
            return None

    def dereference(self, value: Any) -> Node:
        """Follow the `$ref` of a path, parameter, body or response, if it has one."""
        node, seen = mapping(value), set()
        while reference := text(node.get("$ref")):
            if reference in seen or (target := self.target(reference)) is None:
                raise Unsupported(
                    f"it refers to {reference}, which the description does not define"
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
    url = text(server.get("url"))
    for name, variable in mapping(server.get("variables")).items():
        url = url.replace(f"{{{name}}}", str(mapping(variable).get("default", "")))
    return url


def _parse(document: bytes, source: str) -> Any:
    if len(document) > (limit := settings.REACH_MAX_MANIFEST_BYTES):
        raise ConfigError(f"{source} is over {limit:,} bytes. Raise REACH_MAX_MANIFEST_BYTES.")
    try:
        written = document.decode("utf-8-sig")
        return (
            jsontext.loads(written) if re.match(r'\s*\{\s*"', written) else yamltext.loads(written)
        )
    except UnicodeDecodeError:
        raise ConfigError(f"{source} is not UTF-8 text. Save it with that encoding.") from None
    except jsontext.BadJson as error:
        raise ConfigError(f"{source} cannot be read: {error}.") from None
    except ConfigError as error:
        first = error.each()[0]
        raise ConfigError(f"{source}, line {getattr(first, 'line', 1)}: {first}") from None
