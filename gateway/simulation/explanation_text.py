"""An explanation in words, as `reach explain` prints it."""

from collections.abc import Iterator
from datetime import UTC, datetime

from gateway.simulation.explain import Evaluated, Explanation, Matched
from runtime.formatting import format_time
from runtime.jsontext import dumps

_HANDLING = {
    "label": "Adds labels",
    "redact": "Redacts",
    "redact_fields": "Redacts fields",
    "hook": "Would ask",
}


def describe(found: Explanation) -> Iterator[tuple[str, str]]:
    """Each line is a title and a text."""
    yield "Decision", found.verdict
    yield "Capability", found.name
    if found.decided_by:
        yield "Decided by", found.decided_by
    if found.sign_in_note:
        yield "Sign-in", found.sign_in_note
    if found.person:
        yield "Person", found.person
        yield "Groups", ", ".join(found.groups) or "none"
    yield "Roles", ", ".join(found.roles) or "none"
    for grant in found.temporary_roles:
        only = f", only in the session {grant.session_id}" if grant.session_id else ""
        until = format_time(datetime.fromtimestamp(grant.expires, UTC))
        yield "Temporary role", f"{grant.role} until {until}{only}"
    for label, origin in found.labels.items():
        source = f", from {origin.capability} (call {origin.call_id})" if origin.call_id else ""
        yield "Session label", label + source
    for rule in found.rules:
        when = f" {_describe_condition(rule.when)}" if rule.when else ""
        mark = " (decided)" if rule.decided else ""
        yield "Rule", f"{_describe_rule(rule)}{when}{mark}"
    if not found.rules:
        yield "Rule", "none matches"
    why = "the person is in none of these" if found.person else "a program has no groups"
    for rule in found.skipped:
        yield "Skipped rule", f"{_describe_rule(rule)}: {why}"
    for control in found.controls:
        spec = control.rule.spec
        text = f"{spec.name} has {', '.join(spec.controls)}{for_groups(spec.groups or [])}"
        when = f" {_describe_condition(control.when)}" if control.when else ""
        yield ("Skipped rule", f"{text}: {why}") if control.is_skipped else ("Rule", text + when)
    for resource in found.resources:
        hints = " and ".join(dumps(hint).decode() for hint in resource.hints)
        result = {True: ": it is", False: ": it is not", None: ""}[resource.within]
        yield "Resource hint", f"{resource.argument} must be in {resource.kind} {hints}{result}"
    if found.approval_when:
        yield "Approval", _describe_condition(found.approval_when)
    if found.waiver:
        yield "Waived by", found.waiver
    for one in found.requirements:
        who = f"{one.quorum} of {', '.join(one.groups) or 'approvers'}"
        who = "the person who signed in" if one.by_user else who
        yield "Approvers", f"{who}, for the rule {one.rule}" if one.rule else who
    for key, words in found.handling.items():
        yield _HANDLING[key], ", ".join(words)
    if found.possible_labels:
        yield "May add labels", ", ".join(found.possible_labels)
    if found.arguments is not None:
        yield "Arguments", dumps(found.arguments).decode()
    if found.dropped:
        yield "Dropped", ", ".join(found.dropped)
    if found.message:
        yield "Agent is told", found.message


def _describe_rule(rule: Matched) -> str:
    return f"{rule.rule} {'denies' if rule.denies else 'allows'}{for_groups(rule.groups)}"


def for_groups(groups: list[str]) -> str:
    return f" for members of {', '.join(groups)}" if groups else ""


def _describe_condition(when: Evaluated) -> str:
    if when.reads_result:
        return f"when {when.condition}: depends on the result"
    if when.fault:
        return f"when {when.condition}: cannot be evaluated ({when.fault})"
    gave = {True: "true", False: "false", None: "not reached"}[when.value]
    return f"when {when.condition}: {gave}"
