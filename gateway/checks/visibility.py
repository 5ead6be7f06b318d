"""The capabilities that a caller may see."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import msgspec

from acl import decision
from acl.callers import BOUND_CLAIMS, Caller, Chain
from connectors.mcp.operations import KINDS
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from runtime import jsontext

_CACHE_SIZE = 128

_caches: WeakKeyDictionary[Snapshot, dict[tuple[object, ...], list[Tool]]] = WeakKeyDictionary()


def kind_of(tool: Tool) -> str:
    """`tool`, or the key with which an MCP capability names a resource, a template or a prompt."""
    if tool.connector.spec.type != "mcp":
        return "tool"
    # The stored entry is read, since compiling each spec of a large catalogue is slow.
    return next(kind for kind in KINDS if kind in tool.source.settings)


def visible_tools(snapshot: Snapshot, caller: Caller, kind: str = "tool") -> list[Tool]:
    """The visible capabilities of one kind. Only tools are offered to a model."""
    return [tool for tool in visible_capabilities(snapshot, caller) if kind_of(tool) == kind]


def visible_capabilities(snapshot: Snapshot, caller: Caller) -> list[Tool]:
    """In order of name. For a large catalogue this is slow the first time: call it in a thread."""
    # Asked each time, since a temporary role lapses with no change of snapshot.
    roles = caller.agent.roles_in(caller.restrictions.session_id or caller.default_session)
    rule_index, cache = snapshot.policy.rule_index, _caches.setdefault(snapshot, {})
    key = roles, rule_index.groups.intersection(caller.groups), _cache_key(caller)
    if (tools := cache.get(key)) is None:
        tools = [
            tool
            for name, tool in snapshot.catalogue.tools.items()
            if tool.enabled
            and decision.authorize_name(rule_index, caller, roles, name, tool).allowed
        ]
        if len(cache) >= _CACHE_SIZE:
            cache.clear()
        cache[key] = tools
    return tools.copy()


def in_session(caller: Caller, session_id: str) -> Caller:
    """For listing only: the caller with the roles that its calls in this session would have."""
    if caller.restrictions.session_id or not caller.agent.grants:
        return caller
    agent = replace(caller.agent, roles=caller.agent.roles_in(session_id), grants=())
    return replace(caller, agent=agent)


def _cache_key(caller: Caller) -> bytes:
    """What visible tools depend on besides roles and groups. Similar tokens share an entry.

    It matters whether a user, tenant or session is bound, but not which one.
    """
    restrictions = caller.restrictions
    bound = {name: "" for name in BOUND_CLAIMS if caller.bound(name) is not None}
    chain = restrictions.chain and Chain(0, resource_hint=restrictions.chain.resource_hint)
    shared = msgspec.structs.replace(
        restrictions, token_id=None, chain=chain, sign_in=None, **bound
    )
    return jsontext.dumps([caller.agent.spec.resource_hint, shared])
