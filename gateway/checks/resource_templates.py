"""Keeping a resource template from reading a resource that has a capability of its own."""

from functools import partial
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from connectors.mcp.operations import McpOperation
from gateway import outcomes
from gateway.invocation import CheckResult, Failure, Invocation
from gateway.outcomes import NO_DATA, Code
from gateway.snapshot import Snapshot

_declared: WeakKeyDictionary[Snapshot, set[tuple[int, str]]] = WeakKeyDictionary()


def check_uri(call: Invocation, result: CheckResult) -> CheckResult:
    """Otherwise a template would bypass that capability's rules, approval and off switch."""
    assert result.tool
    spec, connector = result.tool.spec, result.tool.connector
    if connector.spec.type != "mcp" or not (isinstance(spec, McpOperation) and spec.uri_template):
        return result
    _, params = spec.request(result.arguments or {})
    if (connector.id, unquote(params["uri"])) not in _declared_uris(call.snapshot):
        return result
    message = f"This resource has rules of its own, so a template cannot read it. {NO_DATA}"
    failure = Failure(Code.DENIED, partial(outcomes.failure, Code.DENIED, message))
    return replace(result, rule="(resource)", failure=failure)


def _declared_uris(snapshot: Snapshot) -> set[tuple[int, str]]:
    if snapshot not in _declared:
        _declared[snapshot] = {
            (tool.connector.id, unquote(tool.source.settings["uri"]))
            for tool in snapshot.catalogue.tools.values()
            if tool.connector.spec.type == "mcp" and "uri" in tool.source.settings
        }
    return _declared[snapshot]
