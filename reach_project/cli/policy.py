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
        config, config.policy.agents[agent], restrictions, person, group or ()
    )
    for label, text in _lines(explain.explain(config, caller, name, arguments)):
        typer.echo(f"{label + ':':<16}{printable(text)}")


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
    for rule in found.rules:
        when = f" {_describe_condition(rule.when)}" if rule.when else ""
        mark = " (decided)" if rule.decided else ""
        yield "Rule", f"{_describe_rule(rule)}{when}{mark}"
    if not found.rules:
        yield "Rule", "none matches"
    for rule in found.skipped:
        why = "the person is in none of these" if found.person else "a program has no groups"
        yield "Skipped rule", f"{_describe_rule(rule)}: {why}"
    for resource in found.resources:
        hints = " and ".join(dumps(hint).decode() for hint in resource.hints)
        result = {True: ": it is", False: ": it is not", None: ""}[resource.within]
        yield "Resource hint", f"{resource.argument} must be in {resource.kind} {hints}{result}"
    if found.approval_when:
        yield "Approval", _describe_condition(found.approval_when)
    if approval := found.approval:
        yield "Approvers", f"{approval.quorum} of {', '.join(approval.groups) or 'approvers'}"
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
    if when.fault:
        return f"when {when.condition}: cannot be evaluated ({when.fault})"
    gave = {True: "true", False: "false", None: "not reached"}[when.value]
    return f"when {when.condition}: {gave}"
