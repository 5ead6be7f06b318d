"""The `check` command, which lists the ways in which private data can still leak."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reach_project.cli.client import client
from reach_project.cli.manifests import Variables, read_manifests
from reach_project.cli.terminal import AsJson, print_json, print_status
from runtime.formatting import printable

app = typer.Typer()


@app.command()
def check(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Check as if these manifests had been applied.")
    ] = None,
    *,
    variables: Variables = None,
    as_json: AsJson = False,
) -> None:
    """List agents that can leak private data, and connectors that are not described.

    The exit status is 1 if anything is listed. Nothing is changed.
    """
    report = client().call("POST", "check/", read_manifests(files or [], variables))
    (print_json if as_json else _print)(report)
    if any(report.values()):
        raise typer.Exit(1)


def _print(report: dict[str, Any]) -> None:
    for leak in report["leaks"]:
        typer.echo(f"The agent {leak['agent']} can leak private data:")
        for number, step in enumerate(leak["path"], 1):
            typer.echo(f"  {number}. {step['action']}: {step['capability']}")
            for note in step["notes"]:
                typer.echo(f"     {printable(note)}")
    for name in report["undescribed_connectors"]:
        typer.echo(f"The connector {name} is not described.")
    if any(report.values()):
        print_status(
            "In the console, open Connectors and then Leak check. "
            "Or give each connector its 'data_flow' and its rules in a manifest."
        )
    else:
        print_status("Every connector is described, and no agent has an open path.")
