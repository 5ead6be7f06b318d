"""The command that prints a manifest of what an upstream offers."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from manifests.variables import escape
from reach_project.cli.importers import Importer, choose_importer
from reach_project.cli.terminal import print_status
from runtime.errors import ConfigError
from runtime.formatting import printable

if TYPE_CHECKING:
    from manifests.importing.client_servers import Outcome
    from manifests.importing.flow import ImportRequest
    from manifests.importing.proposals import Item, Proposal

app = typer.Typer()

_SOURCE = (
    "openapi: a file or URL. mcp: a URL, a command line, or the JSON file in which Claude, Cursor "
    "or VS Code lists its servers. grpc: host:port, or a descriptor set with --base-url. a2a: a "
    "URL. Except for openapi, a connector that exists needs none."
)
_CONNECTOR = "Also starts each name. A file of MCP servers needs none."
_SERVER = "From a file of MCP servers, only this one."
_KEY_ENV = "The environment variable that holds the credential; a bearer token by default."
_SET = "Any key of the connector, as KEY=YAML, such as 'env={TZ: UTC}'."
_ONLY = "Only operations whose name or id fits; * stands for anything."
_NO_APPROVAL = "Let the writes that this adds run without a person's approval."
_ACCOUNT = "For a connector that needs a person's account: the operator whose account to use."


@app.command("import")
def import_(
    kind: Annotated[Literal["openapi", "mcp", "grpc", "a2a"], typer.Argument()],
    source: Annotated[str | None, typer.Argument(help=_SOURCE)] = None,
    connector: Annotated[str | None, typer.Option(metavar="NAME", help=_CONNECTOR)] = None,
    server: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_SERVER)] = None,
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
    importer = choose_importer()
    from manifests.importing import flow, import_report
    from manifests.importing.operator_accounts import AccountNeeded
    from manifests.importing.proposals import check_patterns
    from registry.importers.sources import KINDS

    request = flow.ImportRequest(
        connector or "",
        KINDS[kind],
        source or "",
        base_url=base_url,
        key_env=key_env,
        settings=_parse_settings(keys or []),
        sensitive=not no_approval,
        account_of=account,
    )
    only, skip = only or [], skip or []

    def choose(proposal: "Proposal") -> list["Item"]:
        return proposal.choose(only, skip, new=not no_new)

    if kind == "mcp" and _is_file_of_servers(request.source):
        outcomes = _import_servers(request, server or [], importer)
        proposals = [one.proposal for one in outcomes.values() if one.proposal]
        if proposals:
            check_patterns(proposals, [*only, *skip])
        _print_servers(outcomes, choose, account)
        return
    if server:
        raise ConfigError("--server goes with `reach import mcp FILE` only.")
    if not connector:
        raise ConfigError("Name the connector with --connector NAME.")
    print_status("Reading what the upstream offers…")
    try:
        proposal = importer.prepare(request)
    except AccountNeeded as needed:
        if not needed.is_stored:
            _print_manifest({"connectors": [needed.entry]})
        raise ConfigError(import_report.account_steps(needed, account)) from None
    check_patterns([proposal], [*only, *skip])
    chosen = choose(proposal)
    for line in (*import_report.lines(proposal, chosen), *import_report.secret_steps(proposal)):
        print_status(printable(line))
    _print_manifest(flow.to_manifest(proposal, chosen))


def _is_file_of_servers(source: str) -> bool:
    """A file that cannot be run is not a command."""
    if os.access(source, os.F_OK) and not os.access(source, os.X_OK):
        return True
    is_one_path = os.access(source, os.F_OK) or not (" " in source or "://" in source)
    return source == "-" or (is_one_path and source.lower().endswith((".json", ".jsonc")))


def _import_servers(
    request: "ImportRequest", chosen: list[str], importer: Importer
) -> dict[str, "Outcome"]:
    from manifests.importing import client_servers
    from manifests.source import read_file
    from registry.importers.mcp_clients.config_file import ConfigFile

    if request.base_url or request.key_env:
        raise ConfigError("--base-url and --key-env do not go with a file of servers.")
    path, outcomes = Path(request.source), {}
    file = ConfigFile(path, read_file(path, called=request.source), _ask)
    for name, connector in client_servers.connector_names(file, chosen, request.connector).items():
        if not chosen and (reason := client_servers.reason_to_leave_out(file, name)):
            outcomes[name] = client_servers.Outcome([f"Not imported: {reason} --server takes it."])
            continue
        print_status(printable(f"Reading what {name} offers…"))
        stored = importer.stored(connector)
        own = replace(request, connector=connector, source="")
        outcomes[name] = client_servers.import_server(file, name, own, stored, importer.prepare)
    return outcomes


def _print_servers(
    outcomes: dict[str, "Outcome"],
    choose: Callable[["Proposal"], list["Item"]],
    account: str | None,
) -> None:
    from manifests.importing import flow, import_report

    capabilities = []
    for name, outcome in outcomes.items():
        lines = list(outcome.notes)
        if proposal := outcome.proposal:
            lines[:0] = import_report.lines(proposal, chosen := choose(proposal))
            capabilities += flow.entries(proposal, chosen)
        if outcome.account_needed:
            lines += import_report.account_steps(outcome.account_needed, account).splitlines()
        print_status("\n  ".join(map(printable, [f"{name}:", *lines])))
    if not (connectors := [one.connector for one in outcomes.values() if one.connector]):
        raise ConfigError("No server could be imported.")
    done = sum(one.proposal is not None for one in outcomes.values())
    print_status(f"The manifest holds the tools of {done} of {len(outcomes)} servers.")
    _print_manifest({"connectors": connectors, "capabilities": capabilities})


def _print_manifest(manifest: dict[str, Any]) -> None:
    from runtime import yamltext

    typer.echo(yamltext.dumps(escape(manifest)), nl=False)


def _ask(prompt: str) -> str:
    if not sys.stdin.isatty():
        return ""
    hidden = typer.prompt(printable(prompt), "", hide_input=True, show_default=False, err=True)
    return str(hidden)


def _parse_settings(keys: list[str]) -> dict[str, Any]:
    from runtime import yamltext

    pairs = [text.partition("=") for text in keys]
    if not all(sign and key not in ("name", "type") for key, sign, _ in pairs):
        raise ConfigError(
            "--set takes KEY=YAML, for any key of the connector but its name and type."
        )
    return {key: yamltext.loads(value) for key, _, value in pairs}
