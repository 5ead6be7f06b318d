"""Converting an OpenAPI 3 or Swagger 2 description to manifest entries."""

from connectors.base import Discovery
from connectors.http.specs import HttpConfig
from registry.importers.loosening import Warn
from registry.importers.openapi import naming, security
from registry.importers.openapi.description import Description, Node, Unsupported, shorten, text
from registry.importers.openapi.files import Read
from registry.importers.openapi.operations import Operation, read_all
from registry.importers.openapi.requests import RequestMapper
from registry.importers.openapi.schemas import Schemas
from registry.specs import capability_spec
from runtime.errors import ConfigError

_MAX_DESCRIPTION = 1000


def discover(
    document: bytes,
    *,
    source: str,
    base_url: str | None,
    read: Read | None = None,
    warn: Warn = lambda _: None,
) -> Discovery:
    """`source` is the file's name or URL. Raises `ConfigError` if the whole file is unusable.

    `read` gives the other files that the description refers to.
    """
    description = Description(document, source, read, warn)
    servers = [url for url in description.servers() if url.startswith(("http://", "https://"))]
    if not (base_url or servers):
        raise ConfigError(
            f"{source} does not say where the API is. Give its base URL.", ("base_url",)
        )
    found = Discovery({}, connector={"type": "http", "base_url": base_url or servers[0]})
    operations = list(read_all(description, found.skipped))
    if not (operations or found.skipped):
        raise ConfigError(f"{source} describes no operation under 'paths'.")
    access = security.read(description, operations, found.connector["base_url"])
    if access.auth:
        found.connector["auth"] = access.auth
    HttpConfig.parse({key: value for key, value in found.connector.items() if key != "type"})

    schemas, names = Schemas(description), naming.names(operations)
    # A base URL that the description does not know, such as a proxy's, may serve anything.
    chosen = found.connector["base_url"].rstrip("/")
    is_described = any(chosen in operation.servers for operation in operations) or not base_url
    for operation in operations:
        try:
            if is_described and chosen not in operation.servers:
                raise Unsupported(
                    f"it is served from {operation.servers[0]}; "
                    "import it as another connector, with that base URL"
                )
            entry = _capability(operation, RequestMapper(operation, schemas, access).keys())
            # Validate now, or one invalid operation would make the whole manifest fail.
            capability_spec("http").parse(entry | {"name": "imported", "connector": "imported"})
            found.capabilities[operation.key] = {"name": names[operation.key]} | entry
        except (Unsupported, ConfigError) as reason:
            found.skipped[operation.key] = str(reason)
        except RecursionError:
            found.skipped[operation.key] = "its schemas are nested too deeply"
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
