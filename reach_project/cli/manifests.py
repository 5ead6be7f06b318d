"""The commands that load, print and describe manifests."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from manifests.variables import NAME
from reach_project.cli import installation
from reach_project.cli.client import ApiError, client
from reach_project.cli.policy import print_replay
from reach_project.cli.terminal import (
    confirm,
    parse_past_time,
    print_json,
    print_status,
    print_warnings,
    waiting,
)
from runtime.errors import ConfigError
from runtime.formatting import printable

app = typer.Typer()

# Status 1 is for an error, and 2 for a wrong use of the command.
DRIFT_STATUS = 3

Variables = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME=VALUE", help="The value of ${NAME}. It may be repeated."),
]


@app.command()
def apply(
    files: Annotated[list[Path], typer.Argument(help="YAML or JSON manifests; - is stdin.")],
    variables: Variables = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan.")] = False,
    exit_code: Annotated[
        bool,
        typer.Option(
            "--exit-code", help=f"With --dry-run, exit with {DRIFT_STATUS} if anything differs."
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove and overwrite unasked.")] = False,
    replay: Annotated[
        datetime | None,
        typer.Option(
            parser=parse_past_time,
            metavar="7d",
            help="With --dry-run, list the calls since then that would be treated otherwise.",
        ),
    ] = None,
) -> None:
    """Make the configuration what the manifests say, all at once or not at all."""
    if (replay or exit_code) and not dry_run:
        option = "--replay" if replay else "--exit-code"
        raise ConfigError(f"{option} only previews a change. Add --dry-run.")
    api, manifests = client(), read_manifests(files, variables)
    try:
        with waiting("Checking…"):
            options = {"dry_run": dry_run, "yes": yes, "replay": replay}
            shown = api.call("POST", "apply/", manifests | options)
    except ApiError as error:
        if "plan" not in (shown := error.body):
            raise
    typer.echo("\n".join(map(printable, shown["plan"])))
    print_warnings(shown["warnings"])
    if replay:
        print_replay(shown["replay"], replay)
    if dry_run:
        print_status("This was a dry run: nothing was changed.")
        raise typer.Exit(DRIFT_STATUS if exit_code and shown["steps"] else 0)
    if not shown["applied"]:
        confirm(
            "This plan removes or overwrites. Apply it?",
            unasked="this plan removes or overwrites. Add --yes to agree.",
        )
        with waiting("Applying…"):
            api.call("POST", "apply/", manifests | {"plan_id": shown["plan_id"]})
    print_status("Applied." if shown["steps"] else "Nothing to change.")


@app.command()
def export() -> None:
    """Print the configuration as one manifest. It holds no keys or secrets."""
    typer.echo(b"".join(client().stream("GET", "export/")), nl=False)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a manifest, for editors. It needs no installation."""
    installation.set_up_without_database()
    from manifests.schema import manifest_schema

    print_json(manifest_schema())


def read_manifests(paths: list[Path], variables: list[str] | None) -> dict[str, Any]:
    """The `files` and `vars` of a request."""
    from reach_project.database import use_settings

    use_settings()  # They hold the limit on a file's size.
    from manifests.error_report import ErrorReport, Location
    from manifests.source import ManifestFile

    pairs = [text.partition("=") for text in variables or ()]
    if not all(sign and re.fullmatch(NAME, name) for name, sign, _ in pairs):
        raise ConfigError("--var takes NAME=VALUE. A name has letters, digits and '_'.")
    report, files = ErrorReport(), [ManifestFile(path) for path in dict.fromkeys(paths)]
    for file in files:
        with report.catching(Location(file)):
            file.read()
    report.raise_if_any()
    return {
        "files": [{"name": str(file.path), "text": file.text} for file in files],
        "vars": {name: value for name, _, value in pairs},
    }
