"""The commands that show what the rules do: explain, unused, and the replay of `apply`."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reach_project.cli.installation import connect
from reach_project.cli.terminal import format_value, parse_past_time, print_status, print_table
from runtime.formatting import printable

if TYPE_CHECKING:
    from gateway.simulation.explain import Evaluated, Explanation, Matched
    from gateway.snapshot import Snapshot

app = typer.Typer()

_HANDLING = {
    "label": "Adds labels",
    "redact": "Redacts",
    "redact_fields": "Redacts fields",
    "hook": "Would ask",
}


@app.command()
def explain(
    agent: str,
    name: str,
    arguments: Annotated[str, typer.Argument(metavar="[ARGS_JSON]")] = "{}",
    role: Annotated[str | None, typer.Option(help="Use only this one of its roles.")] = None,
    user: Annotated[str | None, typer.Option(help="With a token bound to this user.")] = None,
    tenant: Annotated[str | None, typer.Option(help="With a token bound to this tenant.")] = None,
    session: Annotated[str | None, typer.Option(help="With a token bound to this session.")] = None,
    person: Annotated[
        str | None, typer.Option(help="As this person, signed in with their current groups.")
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(help="As a person in just these groups. It may be repeated.")
    ] = None,
    client: Annotated[
        str, typer.Option(help="With the labels of this connected client of the person's.")
    ] = "",
    label: Annotated[
        list[str] | None,
        typer.Option(help="With just these labels, and not the session's. It may be repeated."),
    ] = None,
) -> None:
    """Show the decision on a call, and the rules behind it. Nothing is sent."""
    connect()
    from acl.callers import TokenRestrictions
    from acl.models import Agent
    from gateway import snapshot
    from gateway.simulation import explain
    from registry.actions import find

    find(Agent, agent)
    config = snapshot.load()
    restrictions = TokenRestrictions(role=role, user=user, tenant=tenant, session_id=session)
    caller = explain.caller_for(
        config, config.policy.agents[agent], restrictions, person, group or (), client
    )
    for title, text in _lines(explain.explain(config, caller, name, arguments, label or None)):
        typer.echo(f"{title + ':':<16}{printable(text)}")


@app.command()
def unused(
    agent: Annotated[str | None, typer.Argument(help="By default, every agent.")] = None,
    *,
    since: Annotated[
        datetime,
        typer.Option(
            parser=parse_past_time, metavar="30d", default_factory=lambda: "30d", show_default="30d"
        ),
    ],
) -> None:
    """List the grants that were not used, and print narrower rules as a manifest."""
    connect()
    from acl.models import Agent
    from gateway import snapshot
    from gateway.simulation.history import Period
    from gateway.simulation.unused_grants import review
    from registry.actions import find

    names = [find(Agent, agent).name] if agent else None
    config = snapshot.load()
    agents = [config.policy.agents[name] for name in names or config.policy.agents]
    found = review(config, Period(since, datetime.now(UTC)), agents)
    for one in found.grants:
        share = f"only {one.used}" if one.used else "none"
        typer.echo(
            f"# {one.agent} used {share} of the {one.covered} that {one.pattern} covers "
            f"in the rule {one.rule}{_for_groups(one.groups)}"
        )
    typer.echo(found.proposal, nl=False)
    if found.proposal:
        print_status("Review these rules, then apply them with `reach apply`.")
    else:
        print_status("No rule can be narrower without refusing a call that was made.")


def print_replay(today: "Snapshot", draft: "Snapshot", since: datetime) -> None:
    from gateway.simulation.history import Period
    from gateway.simulation.replay import replay

    def progress(done: int, total: int) -> None:
        if sys.stderr.isatty():
            print(f"{done:,} of {total:,}", end="\n" if done == total else "\r", file=sys.stderr)

    print_status(f"Replaying the calls since {format_value(since)}…")
    result = replay(today, draft, Period(since, datetime.now(UTC)), progress)
    totals = [f"{calls} {verdict}" for verdict, calls in result.totals.items()]
    totals.append(f"{result.unchanged} unchanged")
    typer.echo(f"Replay of {result.calls} calls: {', '.join(totals)}.")
    for change, calls in result.handling:
        verb = "is added to" if change.is_added else "is lifted from"
        count = calls if change.is_certain else f"up to {calls}"
        typer.echo(f"'{change.key}: {printable(change.value)}' {verb} {count} of them.")
    rows = [
        (one.calls, one.agent, one.name, one.today, one.draft, one.rule, ",".join(one.samples))
        for one in result.differences
    ]
    if rows:
        print_table(("calls", "agent", "capability", "today", "draft", "rule", "samples"), rows)


def _lines(found: "Explanation") -> Iterator[tuple[str, str]]:
    from runtime.jsontext import dumps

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
        until = format_value(datetime.fromtimestamp(grant.expires, UTC))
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
        text = f"{spec.name} has {', '.join(spec.controls)}{_for_groups(spec.groups or [])}"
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


def _describe_rule(rule: "Matched") -> str:
    return f"{rule.rule} {'denies' if rule.denies else 'allows'}{_for_groups(rule.groups)}"


def _for_groups(groups: list[str]) -> str:
    return f" for members of {', '.join(groups)}" if groups else ""


def _describe_condition(when: "Evaluated") -> str:
    if when.reads_result:
        return f"when {when.condition}: depends on the result"
    if when.fault:
        return f"when {when.condition}: cannot be evaluated ({when.fault})"
    gave = {True: "true", False: "false", None: "not reached"}[when.value]
    return f"when {when.condition}: {gave}"
