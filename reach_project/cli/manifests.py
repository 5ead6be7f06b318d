"""The commands that load and print manifests."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.policy import print_replay
from reach_project.cli.terminal import confirm, parse_past_time, print_status
from runtime.errors import ConfigError

app = typer.Typer()


@app.command()
def apply(
    files: Annotated[list[Path], typer.Argument(help="YAML or JSON manifests; - is stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan.")] = False,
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
    if replay and not dry_run:
        raise ConfigError("--replay only previews a change. Add --dry-run.")
    connect()
    from manifests.apply import ManifestRun

    run = ManifestRun(files, actor())
    if replay:
        shown, today, draft = run.draft()
    else:
        shown = run.apply(keep=lambda plan: not dry_run and (yes or not plan.needs_consent))
    typer.echo("\n".join(shown.lines()))
    for warning in shown.warnings:
        print_status(f"Warning: {warning}")
    if replay:
        print_replay(today, draft, replay)
    if dry_run:
        print_status("This was a dry run: nothing was changed.")
        return
    if shown.needs_consent and not yes:
        confirm(
            "This plan removes or overwrites. Apply it?",
            unasked="this plan removes or overwrites. Add --yes to agree.",
        )
        if run.apply(keep=lambda plan: plan == shown) != shown:
            raise ConfigError(
                "Nothing was changed: the configuration changed meanwhile. Run it again."
            )
    print_status("Applied." if shown.changes_anything else "Nothing to change.")


@app.command()
def export() -> None:
    """Print the configuration as one manifest. It holds no keys or secrets."""
    connect()
    from manifests import layout

    typer.echo(layout.export(), nl=False)
