"""Which capability a resource's URI names, and the URI by which a caller reads a resource.

A URI stays as its server wrote it, so that links in results work. Only where two connectors offer
it is it qualified, as `reach://CONNECTOR/URI`.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Self, cast
from urllib.parse import quote, unquote

from acl.callers import Caller
from api.mcp import files
from api.mcp.messages import McpRequest
from connectors.mcp.operations import McpOperation, as_text
from gateway.checks.arguments import with_fixed
from gateway.checks.visibility import kind_of, visible_capabilities
from registry.catalogue import Tool

_QUALIFIER = "reach://"


class Match(NamedTuple):
    tool: Tool
    arguments: dict[str, str]


def operation_of(tool: Tool) -> McpOperation:
    return cast(McpOperation, tool.spec)


def qualified(connector: str, uri: str) -> str:
    return f"{_QUALIFIER}{quote(connector)}/{uri}"


def split(uri: str) -> tuple[str | None, str]:
    """The connector that qualifies this URI, if one does, and the server's own URI."""
    if not uri.startswith(_QUALIFIER):
        return None, uri
    connector, _, rest = uri.removeprefix(_QUALIFIER).partition("/")
    return unquote(connector), rest


class ResourceIndex:
    """The resources and templates among some capabilities. Build it in a thread."""

    def __init__(self, capabilities: Iterable[Tool], caller: Caller) -> None:
        self._caller = caller
        self.resources: list[Tool] = []
        self.templates: list[Tool] = []
        # Clients differ in what they percent-encode, so the keys are decoded.
        self._by_uri = defaultdict[str, list[Tool]](list)
        for tool in capabilities:
            if (kind := kind_of(tool)) == "uri":
                self.resources.append(tool)
                self._by_uri[unquote(tool.source.settings["uri"])].append(tool)
            elif kind == "uri_template":
                self.templates.append(tool)

    @classmethod
    def visible_to(cls, mcp: McpRequest) -> Self:
        return cls(visible_capabilities(mcp.snapshot, mcp.listing_caller()), mcp.caller)

    def find(self, asked: str) -> list[Match]:
        """The best match of each connector. A resource comes before any template."""
        connector, uri = split(asked)

        def eligible(tools: Iterable[Tool]) -> list[Tool]:
            return [tool for tool in tools if connector in (None, tool.connector.name)]

        resources = eligible(self._by_uri.get(unquote(uri), ()))
        resources.sort(key=lambda tool: operation_of(tool).uri != uri)
        matches = [Match(tool, {}) for tool in resources]
        if not matches:
            templates = eligible(self.templates)
            templates.sort(key=lambda tool: -operation_of(tool).template.specificity)
            matches = list(filter(None, (self._match(tool, uri) for tool in templates)))
        best: dict[str, Match] = {}
        for match in matches:
            best.setdefault(match.tool.connector.name, match)
        return list(best.values())

    def uri_for(self, connector: str, uri: str) -> str:
        """The URI that reads this connector's resource. One that it does not offer is unchanged."""
        in_full = qualified(connector, uri)
        owners = [match.tool.connector.name for match in self.find(uri)]
        is_clear = owners == [connector] and not _is_reserved(uri)
        return uri if is_clear or not self.find(in_full) else in_full

    def template_for(self, tool: Tool) -> str:
        """The template, qualified if a URI that fits it could name another connector's resource."""
        own, connector = operation_of(tool), tool.connector

        def overlaps(other: McpOperation) -> bool:
            if other.uri:
                return own.template.match(other.uri) is not None
            shorter, longer = sorted((own.template.prefix, other.template.prefix), key=len)
            return longer.startswith(shorter)

        others = (one for one in (*self.templates, *self.resources) if one.connector != connector)
        if _is_reserved(own.uri_template) or any(map(overlaps, map(operation_of, others))):
            return qualified(connector.name, own.uri_template)
        return own.uri_template

    def _match(self, tool: Tool, uri: str) -> Match | None:
        """A fixed variable fits only its fixed value, which the pipeline adds again."""
        if (values := operation_of(tool).template.match(uri)) is None:
            return None
        for name, value in with_fixed({}, tool, self._caller).items():
            if name in values and values.pop(name) != as_text(value):
                return None
        return Match(tool, values)


def _is_reserved(uri: str) -> bool:
    return uri.startswith(_QUALIFIER) or files.is_own(uri)
