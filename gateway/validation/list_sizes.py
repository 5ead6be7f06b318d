"""Finding the agents whose list of tools is larger than models take."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from acl.policy import RuleIndex
from acl.specs import AgentSpec
from connectors.mcp.operations import KINDS
from registry.models import Capability
from registry.names import matcher
from runtime import jsontext

MAX_TOOLS = 128
# About 50,000 tokens, which are sent again with each of a model's turns.
MAX_KILOBYTES = 200
_BUILTIN_TOOLS = 3
# The keys of an MCP capability that is a resource or a prompt, which no tool list has.
_OTHER_KINDS = set(KINDS) - {"tool"}


class ListSize(NamedTuple):
    agent: str
    tools: int
    kilobytes: int


def oversized_lists(agents: Iterable[AgentSpec], rules: RuleIndex) -> Iterator[ListSize]:
    """Sizes are estimated from the stored entries, since compiling a large catalogue is slow."""
    enabled = Capability.objects.filter(enabled=True, connector__enabled=True)
    rows = enabled.values_list("name", "effect")

    @cache
    def allowed(roles: frozenset[str], groups: tuple[str, ...]) -> list[str]:
        may_be_allowed, found = matcher(tuple(rules.allowed_patterns(roles, groups))).match, []
        for name, effect in rows:
            if may_be_allowed(name):
                matches = rules.matches(roles, None, name, effect).for_groups(groups)
                if matches.allows and all(rule.when for rule in matches.denies):
                    found.append(name)
        return found

    lists = {
        one.name: allowed(frozenset(one.roles), tuple(one.sign_in.groups) if one.sign_in else ())
        for one in agents
        if one.enabled and one.tool_mode == "all"
    }
    entries = enabled.filter(name__in=set().union(*lists.values())).values_list("name", "settings")
    sizes = {
        name: _size(entry) for name, entry in entries.iterator() if _OTHER_KINDS.isdisjoint(entry)
    }
    for agent, names in lists.items():
        listed = [sizes[name] for name in names if name in sizes]
        size = ListSize(agent, len(listed) + _BUILTIN_TOOLS, sum(listed) // 1000)
        if size.tools > MAX_TOOLS or size.kilobytes > MAX_KILOBYTES:
            yield size


def _size(entry: dict[str, Any]) -> int:
    return len(jsontext.dumps([entry.get("description"), entry.get("input_schema")]))
