"""Converting an OpenAPI 3 or Swagger 2 description to manifest entries."""

from connectors.base import Discovery
from connectors.http.specs import HttpConfig
from registry.importers.loosening import Warn
from registry.importers.openapi import naming, security
from registry.importers.openapi.description import Description, Node, Unsupported, shorten, text
from registry.importers.openapi.files import Read
from registry.importers.openapi.operations import Operation, read_all
from registry.importers.openapi.profiles import Profiles
from registry.importers.openapi.requests import RequestMapper
from registry.importers.openapi.schemas import Schemas
from registry.specs import capability_spec
from runtime.errors import ConfigError
from runtime.translation import gettext as _

_MAX_DESCRIPTION = 1000


def discover(
    document: bytes,
    *,
    source: str,
    base_url: str | None,
    known: Node | None = None,
    read: Read | None = None,
    warn: Warn = lambda _: None,
) -> Discovery:
    """`source` is the file's name or URL. Raises `ConfigError` if the whole file is unusable.

    `known` is the connector's entry so far. `read` gives the description's other files.
    """
    description = Description(document, source, read, warn)
    servers = [url for url in description.servers() if url.startswith(("http://", "https://"))]
    if not (base_url or servers):
        raise ConfigError(
            _("%(source)s does not say where the API is. Give its base URL.") % {"source": source},
            ("base_url",),
        )
    found = Discovery({}, connector={"type": "http", "base_url": base_url or servers[0]})
    operations = list(read_all(description, found.skipped))
    if not (operations or found.skipped):
        raise ConfigError(
            _("%(source)s describes no operation under 'paths'.") % {"source": source}
        )
    base_url, known = found.connector["base_url"], known or {}
    schemes = security.Schemes(description, operations, base_url, known.get("name", ""))
    found.connector |= schemes.usual.entry()
    HttpConfig.parse({key: value for key, value in found.connector.items() if key != "type"})

    schemas, names = Schemas(description), naming.names(operations)
    profiles = Profiles(description, operations, base_url, known, warn)
    for operation in operations:
        description.operation = operation.key
        try:
            access = schemes.for_operation(operation)
            entry = _capability(operation, RequestMapper(operation, schemas, access).keys())
            entry |= profiles.key(operation, schemes.usual, access)
            # Validate now, or one invalid operation would make the whole manifest fail.
            capability_spec("http").parse(entry | {"name": "imported", "connector": "imported"})
            found.capabilities[operation.key] = {"name": names[operation.key]} | entry
        except (Unsupported, ConfigError) as reason:
            found.skipped[operation.key] = str(reason)
        except RecursionError:
            found.skipped[operation.key] = _("its schemas are nested too deeply")
    profiles.add_to(found)
    return found


def _capability(operation: Operation, request: Node) -> Node:
    writes = operation.method in ("GET", "HEAD") and naming.looks_like_write(operation)
    return {
        "description": _describe(operation),
        **({"effect": "write"} if writes else {}),
        **request,
    }


def _describe(operation: Operation) -> str:
    summary, details = (text(operation.node.get(key)).strip() for key in ("summary", "description"))
    if summary and summary.rstrip(".") not in details:
        details = f"{summary.rstrip('.。')}. {details}" if details else summary
    warning = "Deprecated. " if operation.node.get("deprecated") is True else ""
    return warning + shorten(details or operation.key, _MAX_DESCRIPTION)
