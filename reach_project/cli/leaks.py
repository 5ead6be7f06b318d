"""The `check` command, which lists the ways in which private data can still leak."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import print_status
from runtime.formatting import printable

if TYPE_CHECKING:
    from gateway.simulation.leaks import Report, Step

app = typer.Typer()


@app.command()
def check(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Check as if these manifests had been applied.")
    ] = None,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """List agents that can leak private data, and connectors that are not described.

    The exit status is 1 if anything is listed. Nothing is changed.
    """
    connect()
    from gateway import snapshot
    from gateway.simulation import leaks
    from manifests.apply import ManifestRun
    from runtime import jsontext

    report = leaks.check(ManifestRun(files, actor()).draft()[-1] if files else snapshot.load())
    if as_json:
        found = [
            {"agent": one.agent, "path": list(map(_as_json, one.steps))} for one in report.leaks
        ]
        typer.echo(jsontext.dumps({"leaks": found, "undescribed_connectors": report.undescribed}))
    else:
        _print(report)
    if report.leaks or report.undescribed:
        raise typer.Exit(1)


def _print(report: "Report") -> None:
    from gateway.simulation.leak_notes import action, notes

    for leak in report.leaks:
        typer.echo(f"The agent {leak.agent} can leak private data:")
        for number, step in enumerate(leak.steps, 1):
            typer.echo(f"  {number}. {action(step)}: {step.call.tool.name}")
            for note in notes(step):
                typer.echo(f"     {printable(note)}")
    for name in report.undescribed:
        typer.echo(f"The connector {name} is not described.")
    if report.leaks or report.undescribed:
        print_status(
            "In the console, open Connectors and then Leak check. "
            "Or give each connector its 'data_flow' and its rules in a manifest."
        )
    else:
        print_status("Every connector is described, and no agent has an open path.")


def _as_json(step: "Step") -> dict[str, Any]:
    from gateway.simulation.leak_notes import notes

    return {
        "step": step.kind,
        "capability": step.call.tool.name,
        "agent": step.call.agent,
        "through": [call.tool.name for call in step.through],
        "conditions": [{"of": name, "when": when} for name, when in step.conditions],
        "notes": list(notes(step)),
    }
