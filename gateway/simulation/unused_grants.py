"""Finding the grants that agents have not used, and proposing narrower rules."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from acl import decision
from acl.callers import CompiledAgent
from acl.models import Rule
from acl.specs import EVERYONE, RuleSpec
from gateway.simulation import history
from gateway.simulation.history import Period
from gateway.simulation.sign_in import groups_by_agent
from gateway.snapshot import Snapshot
from registry.names import matcher
from runtime import yamltext


@dataclass(frozen=True)
class Unused:
    """An allow pattern of which an agent used nothing, or only a part."""

    agent: str
    rule: str
    pattern: str
    # How many capabilities the agent used, and how many the pattern covers.
    used: int
    covered: int
    # The rule's groups, if it has any.
    groups: list[str]


@dataclass(frozen=True)
class Review:
    grants: list[Unused]
    # A manifest of the rules that can be narrower, or nothing.
    proposal: str


def review(snapshot: Snapshot, period: Period, agents: Iterable[CompiledAgent]) -> Review:
    used = _used(snapshot, period)
    tools = snapshot.catalogue.tools
    enabled = [name for name, tool in tools.items() if tool.enabled]

    @cache
    def covered(pattern: str, effects: tuple[str, ...]) -> frozenset[str]:
        names = filter(matcher((pattern,)).match, enabled)
        return frozenset(name for name in names if not effects or tools[name].effect in effects)

    grants, entries = [], []
    agents = [agent for agent in agents if agent.spec.enabled]
    for_people = groups_by_agent(snapshot.policy)
    for rule in (row.spec() for row in Rule.objects.filter(enabled=True)):
        holders = [a for a in agents if EVERYONE in rule.role or not a.roles.isdisjoint(rule.role)]
        holders = [agent for agent in holders if not rule.groups or agent.name in for_people]
        if not holders:
            continue
        covers = {pattern: covered(pattern, tuple(rule.effect or ())) for pattern in rule.allow}
        for agent in holders:
            for pattern, names in covers.items():
                count = len(names & used[rule.name][agent.name])
                if count < len(names) or not names:
                    groups = rule.groups or []
                    grants.append(Unused(agent.name, rule.name, pattern, count, len(names), groups))
        if entry := _narrower_rule(rule, covers, set().union(*used[rule.name].values())):
            entries.append(entry)
    proposal = yamltext.dumps({"acl": {"rules": entries}}).decode() if entries else ""
    return Review(sorted(grants, key=lambda one: (one.agent, one.rule)), proposal)


def _used(snapshot: Snapshot, period: Period) -> dict[str, dict[str, set[str]]]:
    """The names that each agent called under each rule.

    Every rule that covers a call counts as used, so that proposals are safe in any combination.
    """
    used: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for signature, _, permitted, _ in history.groups(period):
        if permitted and (agent := snapshot.policy.agents.get(signature.agent)):
            tool = snapshot.catalogue.tools.get(signature.name)
            verdict = decision.authorize_name(
                snapshot.policy.rule_index,
                signature.caller(agent),
                signature.roles(agent),
                signature.name,
                tool,
            )
            for rule in verdict.matches.allows:
                used[rule.name][agent.name].add(signature.name)
    return used


def _narrower_rule(
    rule: RuleSpec, covers: dict[str, frozenset[str]], used: set[str]
) -> dict[str, Any] | None:
    """A fully used pattern stays. Any other is replaced by the names that were used."""
    kept = [pattern for pattern, names in covers.items() if names and names <= used]
    allow = [*kept, *sorted(name for name in used if not matcher(tuple(kept)).match(name))]
    if set(allow) == set(rule.allow):
        return None
    entry = rule.document()
    if allow:
        return entry | {"allow": allow}
    if rule.deny or rule.match:
        return {key: value for key, value in entry.items() if key not in ("allow", "effect")}
    return entry | {"enabled": False}
