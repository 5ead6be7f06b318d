"""Why a call would be allowed or refused: the pipeline's own checks, with their reasons kept."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from accounts import memberships
from accounts.groups import check_known
from acl import decision
from acl.callers import (
    CLIENT_PREFIX,
    Caller,
    CompiledAgent,
    SignIn,
    TemporaryRole,
    TokenRestrictions,
)
from acl.policy import CompiledRule
from acl.requirements import Requirement
from acl.specs import MATCH_KEYS
from gateway.checks import labels, sequence
from gateway.invocation import Invocation, Labels, Origin, Request
from gateway.simulation import sign_in
from gateway.simulation.evaluate import Verdict
from gateway.snapshot import Snapshot
from registry import conditions
from registry.catalogue import Tool
from runtime import jsontext
from runtime.errors import ConfigError

# The user of a signed-in caller for whom only groups were given. It is not a valid username.
ANY_PERSON = "(someone)"


@dataclass(frozen=True)
class Evaluated:
    """A condition and what it gave. With no value and no error, the checks stopped before it."""

    condition: str
    value: bool | None = None
    fault: str = ""
    # Whether it can be evaluated only once the call has its result.
    reads_result: bool = False


@dataclass(frozen=True)
class Matched:
    rule: str
    denies: bool
    when: Evaluated | None
    decided: bool
    groups: list[str]


@dataclass(frozen=True)
class Control:
    """A rule whose `match` covers the call."""

    rule: CompiledRule
    when: Evaluated | None
    # Whether it is only for groups that the caller is not in.
    is_skipped: bool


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
    # The signed-in person and their groups, or None for a program.
    person: str | None
    groups: tuple[str, ...]
    # Why the caller could not authenticate, or how a person acts through an agent that has keys.
    sign_in_note: str
    rules: list[Matched]
    # The rules that cover the call, but only for groups that the caller is not in.
    skipped: list[Matched]
    resources: list[Resource]
    # The labels that the call is checked with.
    labels: Labels
    controls: list[Control]
    requirements: tuple[Requirement, ...]
    # The rule that lifts the capability's `sensitive`.
    waiver: str
    # The words of the `label`, `redact`, `redact_fields` and `hook` keys that apply, by key.
    handling: dict[str, list[str]]
    # Further labels, which depend on the result.
    possible_labels: list[str]
    approval_when: Evaluated | None
    arguments: dict[str, Any] | None
    dropped: list[str]


def caller_for(
    snapshot: Snapshot,
    agent: CompiledAgent,
    restrictions: TokenRestrictions,
    person: str | None = None,
    groups: Sequence[str] = (),
    client: str = "",
) -> Caller:
    """A program, or else a signed-in person. Given groups replace the person's current ones."""
    if client and not person:
        raise ConfigError(_("Name the person who connected this client."), ("person",))
    if not (person or groups):
        return Caller(agent, "", restrictions)
    if restrictions.user or restrictions.tenant:
        message = _("Only a program's token is bound to a user or tenant, and it has no groups.")
        raise ConfigError(message, ("user" if restrictions.user else "tenant",))
    if person and not User.objects.filter(username=person).exists():
        raise ConfigError(_("There is no person '%s'.") % person, ("person",))
    for group in groups:
        check_known(group)
    held = tuple(sorted(set(groups))) or memberships.groups_of_blocking(person or "") or ()
    entry_groups = sign_in.groups_by_agent(snapshot.policy).get(agent.name, frozenset())
    is_nested = not agent.spec.sign_in and not entry_groups.isdisjoint(held)
    caller = Caller(agent, "" if is_nested else CLIENT_PREFIX, restrictions)
    return caller.restricted(user=person or ANY_PERSON, sign_in=SignIn(client, held))


def explain(
    snapshot: Snapshot,
    caller: Caller,
    name: str,
    given: Any,
    assumed_labels: Collection[str] | None = None,
) -> Explanation:
    """`given` is the arguments, as an object or as JSON text. No hook is asked.

    Without `assumed_labels`, the call has those of the caller's real session.
    """
    if isinstance(given, str):
        given = jsontext.loads_or_text(given)
    request = Request("explain", name, given, session_id=caller.restrictions.session_id)
    if caller.is_person:  # A person's client names its session, and its token is bound to none.
        caller = caller.restricted(session_id=None)
    call = Invocation.start(snapshot, caller, request)
    if assumed_labels is not None:
        call.labels = dict.fromkeys(sorted(assumed_labels), Origin("", ""))
    elif snapshot.policy.rule_index.uses_labels:
        call.labels = _labels_of_session(call)
    checks = call.checks = sequence.run(call)
    verdict, matches = Verdict.of(checks), checks.matches
    tool = checks.named if checks.named and checks.named.enabled else None
    decided_by = "" if verdict in (Verdict.INVALID, Verdict.ABSENT) else checks.rule
    message = checks.failure.outcome().message or "" if checks.failure else ""
    if refusal := sign_in.refusal(caller):
        verdict, decided_by, message = Verdict.DENIED, refusal, ""
    policy = tool.spec.approval_policy if tool else None
    covering = snapshot.policy.rule_index.matches(
        call.roles, caller.restrictions.role, checks.name, tool.effect if tool else None
    )
    rules, skipped = [], []
    for denies, applied, all_rules in (
        (True, matches.denies, covering.denies),
        (False, matches.allows, covering.allows),
    ):
        for rule in all_rules:
            if rule in applied:
                decided = rule.name == decided_by and denies == (verdict is Verdict.DENIED)
                when = _evaluated(call, rule.when)
                rules.append(Matched(rule.name, denies, when, decided, rule.sorted_groups))
            else:
                skipped.append(Matched(rule.name, denies, None, False, rule.sorted_groups))

    controls = []
    for rule in dict.fromkeys(covering.controls + covering.waivers):
        is_skipped = rule not in matches.controls + matches.waivers
        when = None if is_skipped else _evaluated(call, rule.when)
        controls.append(Control(rule, when, is_skipped))
    applying = () if refusal else checks.controls
    handling = _listed_by([r for r in applying if not conditions.reads_result(r.when or "")])
    possible = set(_listed_by(applying).get("label", ())).difference(handling.get("label", ()))

    return Explanation(
        verdict=verdict,
        name=checks.name,
        decided_by=decided_by,
        message=message,
        roles=sorted(caller.agent.roles),
        temporary_roles=[g for g in caller.agent.grants if g.expires > call.started],
        person=caller.restrictions.user if caller.restrictions.sign_in else None,
        groups=caller.groups,
        sign_in_note=_sign_in_note(caller, refusal),
        rules=rules,
        skipped=skipped,
        resources=_resources(call, tool) if tool else [],
        labels=call.labels,
        controls=controls,
        requirements=() if refusal else checks.requirements,
        waiver="" if refusal else checks.waiver,
        handling=handling,
        possible_labels=sorted(possible),
        approval_when=_evaluated(call, policy.when) if policy else None,
        arguments=checks.arguments,
        dropped=checks.dropped or [],
    )


def _labels_of_session(call: Invocation) -> Labels:
    """Unlike a call, this does not keep them from lapsing."""
    keys = [session.key for session in labels.sessions_of(call.caller, call.session_id)]
    rows = labels.live().filter(session_key__in=keys)
    return {row.label: Origin(row.call_id, row.capability) for row in rows.order_by("label")}


def _listed_by(rules: Sequence[CompiledRule]) -> dict[str, list[str]]:
    words = {
        key: sorted({word for rule in rules for word in rule.spec.controls.get(key, ())})
        for key in MATCH_KEYS
    }
    return {key: listed for key, listed in words.items() if listed}


def _sign_in_note(caller: Caller, refusal: str | None) -> str:
    if refusal == sign_in.NO_KEYS:
        return _("People sign in as this agent, so no program can call. Give a person or groups.")
    if not refusal:
        is_nested = caller.restrictions.sign_in and not caller.is_person
        return _("This holds only while the agent serves this person's call.") if is_nested else ""
    if not (policy := caller.agent.spec.sign_in):
        return _("Nobody can sign in as this agent, and it serves no call of this person's.")
    if not caller.groups:
        return _("This person is deactivated, paused or in no group, and so cannot sign in.")
    return _("Only members of these groups can sign in as this agent: %s.") % ", ".join(
        policy.groups
    )


def _evaluated(call: Invocation, condition: str | None) -> Evaluated | None:
    if condition is None:
        return None
    if call.checks.arguments is None:
        return Evaluated(condition)
    if conditions.reads_result(condition):
        return Evaluated(condition, reads_result=True)
    facts = decision.facts_for(
        condition, call.caller, call.roles, call.tool, call.arguments, call.labels
    )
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
