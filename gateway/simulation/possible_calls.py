"""The calls that an agent may be able to make, if each undecided condition goes its way."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations, product

from acl import decision
from acl.callers import Caller, CompiledAgent, SignIn, TokenRestrictions
from acl.decision import Decision, Evaluator
from acl.policy import CompiledRule, Matches
from acl.specs import EVERYONE
from gateway.simulation import partial_conditions
from gateway.snapshot import Snapshot
from registry.catalogue import Tool

# Each condition, after the name of its rule or capability.
Conditions = list[tuple[str, str]]


@dataclass(frozen=True)
class PossibleCall:
    agent: str
    tool: Tool
    # The temporary roles and the person's groups that it is made with.
    roles: tuple[str, ...]
    groups: tuple[str, ...]
    needs_approval: bool
    waiver: str
    # The undecided conditions on which it relies to be allowed, and to need no approval.
    access_conditions: Conditions
    approval_conditions: Conditions
    # The label rules that may apply, each with whether it certainly does.
    label_rules: tuple[tuple[CompiledRule, bool], ...]


class PossibleCalls:
    """It tries one tool from each set that the rules cannot tell apart."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._rules = snapshot.policy.rule_index
        agents = snapshot.policy.enabled_agents.values()
        roles = frozenset(role for agent in agents for one in _role_sets(agent) for role in one)
        alike: dict[object, Tool] = {}
        labels: set[str] = set()
        # For each role, the names of the chosen tools that a rule may allow it.
        self._tool_names_by_role: dict[str, set[str]] = defaultdict(set)
        for name, tool in sorted(snapshot.catalogue.tools.items()):
            if tool.enabled:
                matches = self._rules.matches(roles, None, name, tool.effect)
                if alike.setdefault(_signature(tool, matches), tool) is tool:
                    for role in {role for rule in matches.allows for role in rule.roles}:
                        self._tool_names_by_role[role].add(name)
                labels.update(label for rule in matches.controls for label in rule.spec.label)
        self._tools, self._labels = snapshot.catalogue.tools, frozenset(labels)

    def of_agent(
        self, agent: CompiledAgent, sign_in: tuple[str, ...], labels: frozenset[str]
    ) -> Iterator[PossibleCall]:
        """Calls in a session that has at least these labels.

        With `sign_in`, they are made for a person who is in one of those groups.
        """
        roles = {EVERYONE}.union(*_role_sets(agent))
        names = {name for role in roles for name in self._tool_names_by_role.get(role, ())}
        for name in sorted(names):
            yield from self._to_tool(self._tools[name], agent, sign_in, labels)

    def _to_tool(
        self, tool: Tool, agent: CompiledAgent, sign_in: tuple[str, ...], labels: frozenset[str]
    ) -> Iterator[PossibleCall]:
        for roles in _role_sets(agent):
            covering = self._rules.matches(roles, None, tool.name, tool.effect)
            for caller in _callers(agent, sign_in, covering) if covering.allows else ():
                named = decision.authorize_name(self._rules, caller, roles, tool.name, tool)
                if not named.allowed:
                    continue
                evaluate = cache(
                    partial_conditions.evaluator(caller, roles, tool, labels, self._labels)
                )
                for decided, for_access, for_approval in _decisions(
                    named.matches, caller, tool, evaluate
                ):
                    yield PossibleCall(
                        agent.name,
                        tool,
                        tuple(sorted(roles - agent.roles)),
                        caller.groups,
                        bool(decided.requirements),
                        decided.waiver,
                        for_access,
                        for_approval,
                        tuple(_label_rules(named.matches, evaluate)),
                    )


def _signature(tool: Tool, matches: Matches) -> object:
    spec, approval = tool.spec, tool.spec.approval_policy
    rules = (*matches.allows, *matches.denies, *matches.controls, *matches.waivers)
    texts = [rule.when for rule in rules] + [approval and approval.when]
    reads_name = any(text and "capability" in text and "name" in text for text in texts)
    own = bool(approval), bool(spec.approval), texts[-1], *spec.resources, *tool.bound.values()
    return tool.connector, tool.effect, tool.takes_url, matches, own, reads_name and tool.name


def _role_sets(agent: CompiledAgent) -> list[frozenset[str]]:
    """Its own roles, and those that it has in any session now or as its temporary roles end."""
    found, grants = [agent.roles], [g for g in agent.grants if g.expires > time.time()]
    for session, last in product({"", *(grant.session_id for grant in grants)}, grants):
        left = (g for g in grants if g.session_id in ("", session) and g.expires >= last.expires)
        found.append(agent.roles.union(grant.role for grant in left))
    return sorted(set(found), key=lambda roles: (len(roles), sorted(roles)))


def _callers(agent: CompiledAgent, sign_in: tuple[str, ...], covering: Matches) -> Iterator[Caller]:
    """A person needs a group to sign in, one to be allowed, and one for a waiver or a label."""
    any_value = {kind: [EVERYONE] for kind, values in agent.spec.resource_hint.items() if values}
    agent = replace(agent, spec=agent.spec.model_copy(update={"resource_hint": any_value}))
    if not sign_in:
        yield Caller(agent, "", TokenRestrictions(user="any", tenant="any", session_id="any"))
        return
    rules = (*covering.allows, *covering.denies, *covering.controls, *covering.waivers)

    def distinct(groups: Iterable[str]) -> list[str]:
        """One of each set of groups that are in the same rules."""
        keyed = {
            tuple(group in (rule.groups or ()) for rule in rules): group
            for group in sorted(groups, reverse=True)
        }
        return sorted(keyed.values())

    useful = (*covering.allows, *covering.waivers, *(r for r in covering.controls if r.spec.label))
    further = distinct(group for rule in useful for group in rule.groups or ())
    for size, first in product(range(3), distinct(sign_in)):
        for others in combinations(further, size):
            person = SignIn("", tuple(dict.fromkeys((first, *others))))
            yield Caller(agent, "", TokenRestrictions(user="any", session_id="any", sign_in=person))


def _decisions(
    matches: Matches, caller: Caller, tool: Tool, evaluate: Evaluator
) -> Iterator[tuple[Decision, Conditions, Conditions]]:
    """Undecided conditions are taken as false, except those of one allow and of one waiver."""

    def undecided(rules: Iterable[CompiledRule]) -> Conditions:
        return [(r.name, r.when) for r in rules if r.when and evaluate(r.when) is None]

    def assuming(true: Conditions, condition: str) -> bool:
        return any(condition == text for _, text in true) or bool(evaluate(condition))

    denies = undecided(matches.denies)
    holds = undecided(rule for rule in matches.controls if rule.spec.require_approval)
    if (own := tool.spec.approval) and own.when and evaluate(own.when) is None:
        holds.append((tool.name, own.when))
    allows, waivers = (
        [[], *([one] for one in undecided(r))] for r in (matches.allows, matches.waivers)
    )
    for allow, waiver in product(allows, waivers):
        assume = partial(assuming, allow + waiver)
        if (decided := decision.authorize_arguments(matches, caller, tool, {}, assume)).allowed:
            yield decided, allow + denies, waiver + holds


def _label_rules(matches: Matches, evaluate: Evaluator) -> Iterator[tuple[CompiledRule, bool]]:
    for rule in matches.controls:
        if rule.spec.label and (value := not rule.when or evaluate(rule.when)) is not False:
            yield rule, bool(value)
