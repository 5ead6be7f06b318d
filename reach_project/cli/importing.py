"""The command that prints a manifest of what an upstream offers."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated, Any, Literal

import typer

from reach_project.cli import installation
from reach_project.cli.terminal import print_status
from runtime.errors import ConfigError
from runtime.formatting import printable

app = typer.Typer()

_SOURCE = (
    "openapi: a file or URL. mcp: a URL or a command line. grpc: host:port, or a descriptor set "
    "with --base-url. a2a: a URL. Except for openapi, a connector that exists needs none."
)
_KEY_ENV = "The environment variable that holds the credential; a bearer token by default."
_SET = "Any key of the connector, as KEY=YAML, such as 'env={TZ: UTC}'."
_ONLY = "Only operations whose name or id fits; * stands for anything."
_NO_APPROVAL = "Let the writes that this adds run without a person's approval."
_ACCOUNT = "For a connector that needs a person's account: the operator whose account to use."


@app.command("import")
def import_(
    kind: Annotated[Literal["openapi", "mcp", "grpc", "a2a"], typer.Argument()],
    connector: Annotated[str, typer.Option(metavar="NAME", help="Also starts each name.")],
    source: Annotated[str | None, typer.Argument(help=_SOURCE)] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Where calls go.")] = None,
    key_env: Annotated[str | None, typer.Option(metavar="VARIABLE", help=_KEY_ENV)] = None,
    keys: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=YAML", help=_SET)] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help=_ONLY)] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Not these.")] = None,
    no_new: Annotated[bool, typer.Option("--no-new", help="Only update; add nothing.")] = False,
    no_approval: Annotated[bool, typer.Option("--no-approval", help=_NO_APPROVAL)] = False,
    account: Annotated[str | None, typer.Option(metavar="USERNAME", help=_ACCOUNT)] = None,
) -> None:
    """Print a manifest of an upstream's operations, to review and apply. It changes nothing."""
    from reach_project import database

    if installed := installation.exists():
        installation.connect()
    else:
        database.set_up()  # A first import needs no installation.
    from manifests.importing import flow, import_report
    from manifests.importing.operator_accounts import AccountNeeded
    from registry.importers.sources import KINDS
    from runtime import yamltext

    request = flow.ImportRequest(
        connector,
        KINDS[kind],
        source or "",
        base_url=base_url,
        key_env=key_env,
        settings=_parse_settings(keys or []),
        sensitive=not no_approval,
        account_of=account,
    )
    print_status("Reading what the upstream offers…")
    try:
        proposal = flow.prepare(request, actor=installation.actor(), installed=installed, run=_run)
    except AccountNeeded as needed:
        if not needed.is_stored:
            typer.echo(yamltext.dumps({"connectors": [needed.entry]}), nl=False)
        raise ConfigError(import_report.account_steps(needed, account)) from None
    only, skip = only or [], skip or []
    proposal.check_patterns([*only, *skip])
    chosen = proposal.choose(only, skip, new=not no_new)
    for line in import_report.lines(proposal, chosen):
        print_status(printable(line))
    typer.echo(yamltext.dumps(flow.to_manifest(proposal, chosen)), nl=False)


def _parse_settings(keys: list[str]) -> dict[str, Any]:
    from runtime import yamltext

    pairs = [text.partition("=") for text in keys]
    if not all(sign and key not in ("name", "type") for key, sign, _ in pairs):
        raise ConfigError(
            "--set takes KEY=YAML, for any key of the connector but its name and type."
        )
    return {key: yamltext.loads(value) for key, _, value in pairs}


def _run(work: Awaitable[Any]) -> Any:
    """Run a coroutine on a new event loop, and close the HTTP connections before the loop ends."""
    from connectors.http import client

    async def run_and_close() -> Any:
        try:
            return await work
        finally:
            await client.close()

    return asyncio.run(run_and_close())
