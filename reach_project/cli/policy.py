"""The commands that show what the rules do: explain, unused, and the replay of `apply`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from reach_project.cli.client import client
from reach_project.cli.installation import connect
from reach_project.cli.terminal import format_value, parse_past_time, print_listing, print_status
from runtime.formatting import printable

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
    client_id: Annotated[
        str,
        typer.Option("--client", help="With the labels of this connected client of the person's."),
    ] = "",
    label: Annotated[
        list[str] | None,
        typer.Option(help="With just these labels, and not the session's. It may be repeated."),
    ] = None,
) -> None:
    """Show the decision on a call, and the rules behind it. Nothing is sent."""
    call = {"agent": agent, "capability": name, "arguments": arguments, "labels": label or []}
    bound = {"role": role, "user": user, "tenant": tenant, "session_id": session}
    who = {"person": person, "groups": group or [], "client": client_id}
    for line in client().call("POST", "explain/", call | bound | who)["lines"]:
        typer.echo(f"{line['title'] + ':':<16}{printable(line['text'])}")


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
    from gateway.simulation.explanation_text import for_groups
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
            f"in the rule {one.rule}{for_groups(one.groups)}"
        )
    typer.echo(found.proposal, nl=False)
    if found.proposal:
        print_status("Review these rules, then apply them with `reach apply`.")
    else:
        print_status("No rule can be narrower without refusing a call that was made.")


def print_replay(replay: dict[str, Any], since: datetime) -> None:
    print_status(f"Replaying the calls since {format_value(since)}…")
    totals = [f"{calls} {verdict}" for verdict, calls in replay["totals"].items()]
    totals.append(f"{replay['unchanged']} unchanged")
    typer.echo(f"Replay of {replay['calls']} calls: {', '.join(totals)}.")
    for change in replay["handling"]:
        verb = "is added to" if change["is_added"] else "is lifted from"
        count = change["calls"] if change["is_certain"] else f"up to {change['calls']}"
        typer.echo(f"'{change['key']}: {printable(change['value'])}' {verb} {count} of them.")
    columns = ("calls", "agent", "capability", "today", "draft", "rule", "samples")
    if differences := replay["differences"]:
        print_listing(differences, columns, as_json=False)
