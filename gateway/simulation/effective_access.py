"""Effective access: which capabilities an agent can call, and which agents can call one."""

from collections.abc import Iterator
from dataclasses import dataclass

from acl import decision
from acl.callers import Caller, CompiledAgent, SignIn, TemporaryRole, TokenRestrictions
from acl.policy import CompiledRule, Matches
from gateway.simulation.sign_in import groups_by_agent
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.specs import Approval

# Whoever holds an agent's key can ask for a token that is bound to anyone.
_BOUND_TO_ANYONE = TokenRestrictions(user="any", tenant="any", session_id="any")


@dataclass(frozen=True)
class EffectiveAccess:
    """An agent may call a tool, at least with some arguments."""

    agent: CompiledAgent
    tool: Tool
    matches: Matches
    # The temporary roles that the agent needs to call the tool.
    through: list[TemporaryRole]
    # Set if the call needs a signed-in person, who must be in one of these groups.
    sign_in_groups: frozenset[str]

    @property
    def groups(self) -> list[str]:
        """The groups of which any one is enough."""
        return sorted(self.sign_in_groups & self._allowed_groups)

    @property
    def example_groups(self) -> list[str]:
        """The groups of one person who may make the call."""
        return self.groups[:1] or self.other_sign_in_groups[:1] + self.further_groups[:1]

    @property
    def further_groups(self) -> list[str]:
        """The groups that are enough only together with one of `other_sign_in_groups`."""
        others = self.other_sign_in_groups
        return sorted(self._allowed_groups - self.sign_in_groups) if others else []

    @property
    def other_sign_in_groups(self) -> list[str]:
        return sorted(self.sign_in_groups - self._allowed_groups)

    @property
    def _allowed_groups(self) -> frozenset[str]:
        groups = (rule.groups or self.sign_in_groups for rule in self.matches.allows)
        return frozenset[str]().union(*groups) - _denied_groups(self.matches)

    @property
    def waivers(self) -> tuple[CompiledRule, ...]:
        """The rules that can lift the capability's `sensitive`."""
        spec = self.tool.spec
        return self.matches.waivers if spec.sensitive and not spec.approval else ()

    @property
    def own_approval(self) -> Approval | None:
        """What the capability asks for, unless a rule always waives it."""
        is_waived = any(not (rule.when or rule.groups) for rule in self.waivers)
        return None if is_waived else self.tool.spec.approval_policy

    @property
    def approval_rules(self) -> list[CompiledRule]:
        return [rule for rule in self.matches.controls if rule.spec.require_approval]

    @property
    def hints(self) -> list[tuple[str, list[str | int]]]:
        """The values that each bounded argument may take."""
        own = self.agent.spec.resource_hint
        return [(argument, own[kind]) for kind, argument in self.tool.spec.resources.items()]

    @property
    def bindings(self) -> list[str]:
        """What the agent's token must be bound to."""
        known = {"agent", "user"} if self.sign_in_groups else {"agent"}
        return sorted(set(self.tool.bound.values()) - known)


def of_agent(
    snapshot: Snapshot, agent: CompiledAgent, after: str = ""
) -> Iterator[EffectiveAccess]:
    """Ordered by name. It is lazy, so that one page evaluates only the tools that it needs."""
    tools = snapshot.catalogue.tools
    groups = groups_by_agent(snapshot.policy).get(agent.name, frozenset())
    for name in sorted(name for name in tools if name > after):
        if found := _access(snapshot, agent, groups, tools[name]):
            yield found


def to_tool(snapshot: Snapshot, tool: Tool, after: str = "") -> Iterator[EffectiveAccess]:
    agents, groups = snapshot.policy.agents, groups_by_agent(snapshot.policy)
    for name in sorted(name for name in agents if name > after):
        if found := _access(snapshot, agents[name], groups.get(name, frozenset()), tool):
            yield found


def _access(
    snapshot: Snapshot, agent: CompiledAgent, sign_in_groups: frozenset[str], tool: Tool
) -> EffectiveAccess | None:
    if not (agent.spec.enabled and tool.enabled):
        return None
    rule_index = snapshot.policy.rule_index
    for session in sorted({"", *(grant.session_id for grant in agent.grants)}):
        roles = agent.roles_in(session)
        covering = rule_index.matches(roles, None, tool.name, tool.effect)
        for caller in _callers(agent, sign_in_groups, covering):
            verdict = decision.authorize_name(rule_index, caller, roles, tool.name, tool)
            if not verdict.allowed:
                continue
            through, allows = [], verdict.matches.allows
            own = decision.authorize_name(rule_index, caller, agent.roles, tool.name, tool)
            if not own.allowed:
                needed = roles & {role for rule in allows for role in rule.roles}
                through = [grant for grant in agent.grants if grant.role in needed]
            matches = covering if sign_in_groups else verdict.matches
            groups = sign_in_groups.intersection(caller.groups)
            return EffectiveAccess(agent, tool, matches, through, groups)
    return None


def _callers(
    agent: CompiledAgent, sign_in_groups: frozenset[str], covering: Matches
) -> Iterator[Caller]:
    """The program and the signed-in person who have the most rights under these rules."""
    if not agent.spec.sign_in:
        yield Caller(agent, "", _BOUND_TO_ANYONE)
    if covering.allows and sign_in_groups - (denied := _denied_groups(covering)):
        groups = sign_in_groups.union(*(rule.groups or () for rule in covering.allows)) - denied
        # A person has no tenant. Only a nested agent can bind its token to their session.
        session_id, sign_in = None if agent.spec.sign_in else "any", SignIn("", tuple(groups))
        yield Caller(
            agent, "", TokenRestrictions(user="any", session_id=session_id, sign_in=sign_in)
        )


def _denied_groups(matches: Matches) -> set[str]:
    """The groups whose members are denied whatever the arguments."""
    return {group for rule in matches.denies if not rule.when for group in rule.groups or ()}
