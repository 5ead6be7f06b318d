"""Proposing a connector's `data_flow`. A server's hint proposes "no" only with `trust_hints`."""

from collections.abc import Sequence
from typing import NamedTuple

from django.utils.translation import gettext as _

from registry.catalogue import Tool
from registry.specs import ConnectorSpec, Sends


class Answer(NamedTuple):
    value: bool | Sends
    reason: str


def propose(connector: ConnectorSpec, tools: Sequence[Tool]) -> dict[str, Answer]:
    """An answer for each key of `DataFlow`."""
    # MCP takes a tool with no hint to be open to the world.
    closed = bool(tools) and all(_hint(tool, "openWorldHint") is False for tool in tools)
    if closed and getattr(connector, "trust_hints", False):
        reason = _("The server says that no tool reaches the outside world.")
        untrusted, sends = Answer(False, reason), Answer("none", reason)
    elif closed:
        reason = _("The server says that no tool reaches the outside world. Check that yourself.")
        untrusted, sends = Answer(True, reason), Answer("writes", reason)
    else:
        untrusted = Answer(True, _("Nothing shows that only your own people write to it."))
        sends = _sends(connector, tools)
    return {"untrusted": untrusted, "private": _private(connector), "sends": sends}


def reads_held_as_writes(tools: Sequence[Tool]) -> int:
    """How many tools count as writes, though their server says that they only read."""
    return sum(tool.effect != "read" and bool(_hint(tool, "readOnlyHint")) for tool in tools)


def _private(connector: ConnectorSpec) -> Answer:
    if connector.credentials() or connector.account_auth():
        return Answer(True, _("It is called with a credential."))
    if connector.origin().startswith(("http://", "https://")):
        return Answer(False, _("It needs no credential. Answer yes if it is on a private network."))
    return Answer(True, _("It is not a public web service."))


def _sends(connector: ConnectorSpec, tools: Sequence[Tool]) -> Answer:
    if any(t.effect == "read" and _hint(t, "openWorldHint") and not t.takes_url for t in tools):
        return Answer("all", _("The server says that some reads reach the outside world."))
    if writes := sum(tool.effect != "read" for tool in tools):
        counts = {"writes": writes, "all": len(tools)}
        return Answer("writes", _("Capabilities that write: %(writes)d of %(all)d.") % counts)
    if connector.type == "sql":
        return Answer("none", _("It is a database that is only read."))
    return Answer("writes", _("It has no writes now, but some may be added."))


def _hint(tool: Tool, name: str) -> bool | None:
    return tool.spec.imported.hints.get(name) if tool.spec.imported else None
