"""The decision. Enforcing, listing, explaining and replaying all ask these functions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from acl.callers import Caller
from acl.policy import CompiledRule, Matches, RuleIndex
from acl.requirements import Requirement
from acl.specs import EVERYONE
from registry import conditions
from registry.catalogue import Tool
from registry.conditions import reads_result
from registry.names import matcher

# What the audit log names when no operator's rule decided. No rule can have such a name.
DEFAULT_DENY = "(default deny)"
ROLE_NOT_HELD = "(role not held)"
OUT_OF_SCOPE = "(token scope)"
RESOURCE_HINT = "(resource hint)"
NOT_BOUND = "(unbound token)"

# Evaluates a condition: true, false, or None when it cannot be evaluated.
Evaluator = Callable[[str], bool | None]


@dataclass(slots=True)
class Decision:
    allowed: bool
    # The rule that decided.
    rule: str
    # The rules that cover the name, whatever their conditions say.
    matches: Matches
    # The call is allowed only once people have met all of these.
    requirements: tuple[Requirement, ...] = ()
    # The restricting rules that apply, and those whose conditions wait for the result.
    controls: tuple[CompiledRule, ...] = ()
    # The rule that lifted the capability's `sensitive`.
    waiver: str = ""
    # The argument that is outside the resource hint.
    argument: str | None = None


def authorize_name(
    rule_index: RuleIndex, caller: Caller, roles: frozenset[str], name: str, tool: Tool | None
) -> Decision:
    """Whether any arguments could be allowed, which is also whether the caller may see the tool.

    `tool` is None for a name that is absent or disabled.
    """
    restrictions = caller.restrictions
    effect = tool.effect if tool else None
    matches = rule_index.matches(roles, restrictions.role, name, effect)
    if matches.by_group:
        matches = matches.for_groups(caller.groups)
    if restrictions.role is not None and restrictions.role not in roles:
        return Decision(False, ROLE_NOT_HELD, matches)
    if matches.denies and matches.denies[0].when is None:
        return Decision(False, matches.denies[0].name, matches)
    if not matches.allows:
        return Decision(False, DEFAULT_DENY, matches)
    if restrictions.scopes is not None and not matcher(restrictions.scopes).match(name):
        return Decision(False, OUT_OF_SCOPE, matches)
    if tool:
        for kind in tool.resources:
            if not all(hints(caller, kind)):
                return Decision(False, RESOURCE_HINT, matches)
        for source in tool.bound.values():
            if caller.bound(source) is None:
                return Decision(False, NOT_BOUND, matches)
    return Decision(True, matches.allows[0].name, matches)


def authorize_arguments(
    matches: Matches, caller: Caller, tool: Tool, arguments: dict[str, Any], evaluate: Evaluator
) -> Decision:
    """Decide a call that `authorize_name` allowed. A condition with an error counts against it."""
    for rule in matches.denies:
        if rule.when is None or evaluate(rule.when) is not False:
            return Decision(False, rule.name, matches)
    if (allow := _first_true(matches.allows, evaluate)) is None:
        return Decision(False, DEFAULT_DENY, matches)
    if (argument := argument_outside_hint(caller, tool, arguments)) is not None:
        return Decision(False, RESOURCE_HINT, matches, argument=argument)
    return _allowed(allow.name, matches, caller, tool, evaluate)


def may_need_approval(
    rule_index: RuleIndex, caller: Caller, session_id: str, tool: Tool, labels: Collection[str]
) -> bool:
    """Whether a call in this session might need approval, with arguments that are not known."""
    roles = caller.agent.roles_in(session_id)
    matches = authorize_name(rule_index, caller, roles, tool.name, tool).matches
    evaluate = condition_evaluator(caller, roles, tool, None, labels)
    return bool(_allowed("", matches, caller, tool, evaluate).requirements)


def _allowed(
    allow: str, matches: Matches, caller: Caller, tool: Tool, evaluate: Evaluator
) -> Decision:
    """The approvals and the other restrictions of a call that the rule `allow` lets through."""
    own = tool.spec.approval_policy
    if not (own or matches.controls):
        return Decision(True, allow, matches)
    waiver = _first_true(matches.waivers, evaluate) if own and not tool.spec.approval else None
    controls = tuple(
        rule
        for rule in matches.controls
        if rule.when is None or reads_result(rule.when) or evaluate(rule.when) is not False
    )
    requirements = [
        Requirement.of(rule.name, rule.when, rule.spec.require_approval, caller)
        for rule in controls
        if rule.spec.require_approval
    ]
    if own and not waiver and not (own.when and evaluate(own.when) is False):
        requirements.insert(0, Requirement.of("", own.when, own, caller))
    waived_by = waiver.name if waiver else ""
    return Decision(True, allow, matches, tuple(requirements), controls, waived_by)


def condition_evaluator(
    caller: Caller,
    roles: frozenset[str],
    tool: Tool,
    arguments: dict[str, Any] | None,
    labels: Collection[str],
    now: datetime | None = None,
    *,
    is_large: bool = False,
) -> Evaluator:
    """A function that evaluates conditions for one call, in a session that has these labels."""

    def evaluate(condition: str) -> bool | None:
        if conditions.reads_only_labels(condition):
            return conditions.evaluate_on_labels(condition, tuple(sorted(labels)))
        facts = facts_for(condition, caller, roles, tool, arguments, labels, now)
        return (conditions.evaluate_large if is_large else conditions.evaluate)(condition, facts)

    return evaluate


def facts_for(
    condition: str,
    caller: Caller,
    roles: frozenset[str],
    tool: Tool,
    arguments: dict[str, Any] | None,
    labels: Collection[str],
    now: datetime | None = None,
) -> dict[str, Any]:
    # Handing CEL a value costs more than using it, so it gets only what the text mentions.
    facts: dict[str, Any] = {}
    if arguments is not None:
        read = conditions.arguments_read(condition)
        facts["args"] = (
            arguments if read is None else {n: arguments[n] for n in read if n in arguments}
        )
    if "capability" in condition:
        connector = tool.connector.name
        facts["capability"] = {"name": tool.name, "effect": tool.effect, "connector": connector}
        if "takes_url" in condition:
            facts["capability"]["takes_url"] = tool.takes_url
    if "agent" in condition:
        agent = caller.agent
        facts["agent"] = {
            "name": agent.name,
            "roles": sorted(roles),
            "profile": agent.spec.profile,
        }
    if "groups" in condition:
        facts["groups"] = list(caller.groups)
    if "session" in condition:
        facts["session"] = {"labels": sorted(labels)}
    if "now" in condition:
        facts["now"] = now or datetime.now(UTC)
    if caller.restrictions.user is not None:
        facts["user"] = caller.restrictions.user
    return facts


def argument_outside_hint(caller: Caller, tool: Tool, arguments: dict[str, Any]) -> str | None:
    """The first argument that names a resource outside the caller's hint."""
    for kind, argument in tool.spec.resources.items():
        if not all(within(hint, arguments.get(argument)) for hint in hints(caller, kind)):
            return argument
    return None


def within(hint: list[str | int], value: Any) -> bool:
    """An absent argument or an empty list may well mean "all", so only '*' admits it."""
    if EVERYONE in hint:
        return True
    values = value if isinstance(value, list) else [value]
    permitted = set(map(str, hint))
    return bool(values) and all(type(one) in (str, int) and str(one) in permitted for one in values)


def _first_true(rules: tuple[CompiledRule, ...], evaluate: Evaluator) -> CompiledRule | None:
    for rule in rules:
        if rule.when is None or evaluate(rule.when):
            return rule
    return None


def hints(caller: Caller, kind: str) -> list[list[str | int]]:
    """Each list that bounds this kind of resource: the agent's, its token's, its chain's."""
    token, chain = caller.restrictions.resource_hint, caller.restrictions.chain
    hints = [caller.agent.spec.resource_hint.get(kind, [])]
    if token and kind in token:
        hints.append(token[kind])
    if chain and chain.resource_hint is not None:
        hints.append(chain.resource_hint.get(kind, []))
    return hints
