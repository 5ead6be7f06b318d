"""Why a call would be allowed or refused: the pipeline's own checks, with their reasons kept."""

from dataclasses import dataclass
from typing import Any

from acl import decision
from acl.callers import Caller, TemporaryRole
from acl.policy import CompiledRule
from gateway.checks import sequence
from gateway.invocation import Invocation, Request
from gateway.simulation.evaluate import Verdict
from gateway.snapshot import Snapshot
from registry import conditions
from registry.catalogue import Tool
from registry.specs import Approval
from runtime import jsontext


@dataclass(frozen=True)
class Evaluated:
    """A condition and what it gave. With no value and no error, the checks stopped before it."""

    condition: str
    value: bool | None = None
    fault: str = ""


@dataclass(frozen=True)
class Matched:
    rule: str
    denies: bool
    when: Evaluated | None
    decided: bool


@dataclass(frozen=True)
class Resource:
    kind: str
    argument: str
    # The agent's hint, then its token's.
    hints: list[list[str | int]]
    # None when the call ended before its arguments were final.
    within: bool | None


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    name: str
    # Empty when it was not policy that refused the call.
    decided_by: str
    # What the agent would be told of a refusal.
    message: str
    roles: list[str]
    temporary_roles: list[TemporaryRole]
    rules: list[Matched]
    resources: list[Resource]
    approval: Approval | None
    approval_when: Evaluated | None
    arguments: dict[str, Any] | None
    dropped: list[str]


def explain(snapshot: Snapshot, caller: Caller, name: str, given: Any) -> Explanation:
    """`given` is the arguments, as an object or as JSON text."""
    if isinstance(given, str):
        given = jsontext.loads_or_text(given)
    call = Invocation.start(snapshot, caller, Request("explain", name, given))
    checks = call.checks = sequence.run(call)
    verdict, matches = Verdict.of(checks), checks.matches
    tool = checks.named if checks.named and checks.named.enabled else None
    decided_by = "" if verdict in (Verdict.INVALID, Verdict.ABSENT) else checks.rule
    policy = tool.spec.approval_policy if tool else None

    def matched(rule: CompiledRule, *, denies: bool) -> Matched:
        decided = rule.name == decided_by and denies == (verdict is Verdict.DENIED)
        return Matched(rule.name, denies, _evaluated(call, rule.when), decided)

    return Explanation(
        verdict=verdict,
        name=checks.name,
        decided_by=decided_by,
        message=checks.failure.outcome().message or "" if checks.failure else "",
        roles=sorted(caller.agent.roles),
        temporary_roles=[g for g in caller.agent.grants if g.expires > call.started],
        rules=[
            *(matched(rule, denies=True) for rule in matches.denies),
            *(matched(rule, denies=False) for rule in matches.allows),
        ],
        resources=_resources(call, tool) if tool else [],
        approval=checks.approval,
        approval_when=_evaluated(call, policy.when) if policy else None,
        arguments=checks.arguments,
        dropped=checks.dropped or [],
    )


def _evaluated(call: Invocation, condition: str | None) -> Evaluated | None:
    if condition is None:
        return None
    if call.checks.arguments is None:
        return Evaluated(condition)
    facts = decision.facts_for(condition, call.caller, call.roles, call.tool, call.arguments)
    value = conditions.evaluate(condition, facts)
    return Evaluated(
        condition, value, conditions.evaluation_error(condition, facts) if value is None else ""
    )


def _resources(call: Invocation, tool: Tool) -> list[Resource]:
    resources = []
    for kind, argument in tool.spec.resources.items():
        hints, within = decision.hints(call.caller, kind), None
        if call.checks.arguments is not None:
            within = all(decision.within(hint, call.arguments.get(argument)) for hint in hints)
        resources.append(Resource(kind, argument, hints, within))
    return resources
