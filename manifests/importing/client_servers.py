"""Importing the servers of an MCP client's file into one manifest. Each succeeds or fails alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from connectors.redaction import Redactor
from manifests.importing.flow import ImportRequest
from manifests.importing.operator_accounts import AccountNeeded
from manifests.importing.proposals import MAX_PREFIX, Entry, Proposal
from registry.importers.mcp_clients import servers
from registry.importers.mcp_clients.config_file import ConfigFile
from registry.importers.openapi.description import mapping
from registry.importers.openapi.naming import snake_case
from registry.models import Connector
from runtime.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class Outcome:
    """With a `connector` and no `proposal`, the connector must be set up before it is imported."""

    notes: list[str]
    connector: Entry | None = None
    proposal: Proposal | None = None
    account_needed: AccountNeeded | None = None


def connector_names(file: ConfigFile, chosen: Sequence[str], given: str | None) -> dict[str, str]:
    """The connector of each chosen server. `given` names a single one, or starts each name."""
    for name in chosen:
        if name not in file.servers:
            fix = did_you_mean(name, file.servers) or f" It has: {', '.join(file.servers)}."
            raise ConfigError(f"The file has no server '{name}'.{fix}")
    if given and len(only := set(chosen or file.servers)) == 1:
        return {only.pop(): given}
    names: dict[str, str] = {}
    # All are named, so that a server's name does not depend on which others are chosen.
    for number, server in enumerate(file.servers, 1):
        name = snake_case(f"{given or ''} {server}")
        name = name if name[:1].isalpha() else f"server_{name or number}"
        name = name[: MAX_PREFIX - 10].rstrip("_")
        names[server] = f"{name}_{number}" if name in names.values() else name
    return {server: name for server, name in names.items() if not chosen or server in chosen}


def reason_to_leave_out(file: ConfigFile, name: str) -> str | None:
    """Why this server is imported only when it is chosen by name."""
    written = mapping(file.servers[name])
    if written.get("disabled") is True or written.get("enabled") is False:
        return "It is switched off in the file."
    if written.get("sandboxEnabled") is True:
        return "The file runs it in a sandbox, and the gateway has none."
    return None


def import_server(
    file: ConfigFile,
    name: str,
    request: ImportRequest,
    stored: Connector | None,
    prepare: Callable[[ImportRequest], Proposal],
) -> Outcome:
    try:
        server = servers.convert(file, name, request.connector)
        settings = server.settings | request.settings
        entry = Connector.parse({"name": request.connector, "type": "mcp"} | settings).document()
    except ConfigError as error:
        return Outcome([f"Not imported: {error}"])
    notes = list(_notes(server, is_new=not stored))
    unknown = [server.places[secret] for secret, value in server.values.items() if not value]
    secrets = server.values
    if stored:
        # The operator's edits are kept, and the address shows whether it is the same server.
        settings = {k: v for k, v in settings.items() if k in ("url", "command", *request.settings)}
        used = {credential.secret for credential in stored.spec().credentials()}
        secrets = secrets if used == secrets.keys() and not unknown else {}
    elif unknown:
        step = "Apply this manifest, enter the secrets, and run this command again."
        return Outcome([*notes, f"Its tools cannot be listed without {unknown[0]}. {step}"], entry)
    try:
        proposal = prepare(replace(request, settings=settings, secrets=secrets))
    except AccountNeeded as needed:
        return Outcome(notes, None if needed.is_stored else needed.entry, account_needed=needed)
    except ConfigError as error:
        return Outcome([f"Not imported: {Redactor(list(server.values.values()))(str(error))}"])
    return Outcome(notes, proposal.connector, proposal)


def _notes(server: servers.Server, *, is_new: bool) -> Iterator[str]:
    if server.ignored:
        yield f"Warning: these keys of the file are ignored: {', '.join(server.ignored)}."
    for secret, place in server.places.items() if is_new else ():
        yield f"After applying, run `reach secret set {secret}` and enter the value of {place}."
