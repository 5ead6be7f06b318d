"""The steps of an import: `prepare` a proposal, then `accept` its items or write `to_manifest`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.db import transaction
from django.utils.translation import gettext as _

from accounts import team_limits
from accounts.actors import PersonActor
from audit.writer import record_event
from connectors.base import Discovery
from connectors.http import client
from gateway.calls.waiting import reporting_stopped_calls
from gateway.models import Call
from gateway.validation import references
from manifests.importing import operator_accounts
from manifests.importing.offers import mark_reviewed
from manifests.importing.operator_accounts import AccountNeeded
from manifests.importing.proposals import Entry, Item, Proposal, checked_prefix, propose
from manifests.source import read_file
from registry import host_access
from registry.actions import config_transaction, differ, save_entries, save_entry, usable_connectors
from registry.catalogue import CompiledConnector
from registry.importers import sources
from registry.importers.models import Declined
from registry.models import Capability, Connector, Secret
from registry.specs import capability_spec
from runtime.actors import GATEWAY, Actor, Forbidden
from runtime.errors import ConfigError

# Runs a coroutine on an event loop, and waits for its result.
Runner = Callable[[Awaitable[Any]], Any]


@dataclass(frozen=True)
class ImportRequest:
    connector: str
    # The connector's type. For "http", the source is an OpenAPI description.
    type: str
    # A URL or an address, or the name of `document`. An actor with host access may also give a
    # path or a command line. An existing connector needs no source, unless its type is "http".
    source: str = ""
    # An uploaded OpenAPI description.
    document: bytes | None = None
    base_url: str | None = None
    # The environment variable that holds the connector's credential.
    key_env: str | None = None
    # Other keys of the connector's entry.
    settings: Entry = field(default_factory=dict)
    # Whether calls to the new writes need approval.
    sensitive: bool = True
    # For a connector that needs a person's account: whose to use. A person always uses their own.
    account_of: str | None = None
    # Values of the connector's secrets, by name. They are used for this import, and not stored.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The files that `document` refers to, by their paths relative to it.
    files: Mapping[str, bytes] = field(default_factory=dict)


@async_to_sync
async def run_on_server_loop(work: Awaitable[Any]) -> Any:
    return await work


def run_on_new_loop(work: Awaitable[Any]) -> Any:
    """Run a coroutine on a new event loop, and close the HTTP connections before the loop ends."""

    async def run_and_close() -> Any:
        try:
            return await work
        finally:
            await client.close()

    return asyncio.run(run_and_close())


def may_import(actor: Actor, connector: Connector | None) -> bool:
    """Whether the actor may import into this connector, or into a new one if it is None."""
    if connector is None:
        return actor.may("add", Connector) and actor.may("add", Capability)
    may_add = usable_connectors(actor, "add", Capability).filter(pk=connector.pk).exists()
    return may_add and actor.may_on("change", connector)


def prepare(
    request: ImportRequest,
    *,
    actor: Actor,
    installed: bool = True,
    run: Runner = run_on_server_loop,
) -> Proposal:
    """Read what the upstream offers, and compare it with the catalogue. Nothing is stored.

    When `installed` is false there is no database, and the catalogue counts as empty.
    """
    checked_prefix(request.connector)
    stored = Connector.objects.filter(name=request.connector).first() if installed else None
    if not may_import(actor, stored):
        raise Forbidden
    if stored and stored.type != request.type:
        raise ConfigError(
            _("'%(name)s' is a connector of type %(type)s. Choose another name.")
            % {"name": stored, "type": stored.type}
        )
    if not request.source and (request.type == "http" or not (stored or request.settings)):
        raise ConfigError("Give the SOURCE to import from.")
    entry = stored.entry() if stored else {"name": request.connector, "type": request.type}

    warnings: list[str] = []
    if request.type == "http":
        read: Callable[[str], bytes] | Mapping[str, bytes] | None = request.files or None
        if (document := request.document) is None:
            person = _account_owner(request, stored, actor)
            read = cache(partial(_load_description, stored, actor, person, run))
            document = read(request.source)
        found = sources.read_openapi(
            document, request.source, request.base_url, entry, read, warnings.append
        )
        entry = _connector_entry(
            request, entry if stored else entry | found.connector, stored, actor
        )
    else:
        entry = _connector_entry(request, entry, stored, actor)
        found = _discover(
            entry, stored, _account_owner(request, stored, actor), run, request.secrets
        )
        if not stored:
            entry = Connector.parse(entry | found.connector | request.settings).document()
    proposal = (compare_with_catalogue if installed else propose)(
        entry, found, sensitive=request.sensitive
    )
    return replace(proposal, warnings=list(dict.fromkeys(warnings)))


def compare_with_catalogue(connector: Entry, found: Discovery, *, sensitive: bool) -> Proposal:
    stored = Capability.objects.filter(connector__name=connector["name"])
    taken = Capability.objects.values_list("name", flat=True)
    return propose(connector, found, [row.entry() for row in stored], taken, sensitive=sensitive)


def entries(proposal: Proposal, chosen: Collection[Item]) -> list[Entry]:
    """A capability that was imported earlier and is not chosen now is listed unchanged."""
    taken = {item.operation for item in chosen}
    listed = (item.after if item.operation in taken else item.before for item in proposal.items)
    return list(filter(None, listed))


def to_manifest(proposal: Proposal, chosen: Collection[Item]) -> dict[str, Any]:
    if not (capabilities := entries(proposal, chosen)):
        raise ConfigError(_("There is nothing to import."))
    return {"connectors": [proposal.connector], "capabilities": capabilities}


def accept(
    proposal: Proposal, chosen: Collection[Item], existing: Connector | None, *, actor: Actor
) -> Connector:
    """Store the chosen items, unless the catalogue has changed since the proposal was made."""
    if not may_import(actor, existing):
        raise Forbidden
    spec_type = capability_spec(proposal.connector.get("type", "http"))
    specs = [spec_type.parse(item.after) for item in chosen]
    with config_transaction():
        connector = Connector.objects.filter(name=proposal.connector["name"]).first()
        stored = Capability.objects.in_bulk([item.name for item in chosen], field_name="name")
        current = {name: capability.entry() for name, capability in stored.items()}
        if (
            connector != existing
            or (connector and differ(connector.spec().document(), proposal.connector))
            or any(differ(current.get(item.name), item.before) for item in chosen)
        ):
            raise ConfigError(_("The catalogue has changed since this preview. Import again."))
        if connector is None:
            connector = save_entry(Connector, proposal.connector, actor=actor, manifest=None).target
        save_entries(Capability, specs, actor=actor, manifest=None)
        references.check(Capability, references.Draft({one.name: one for one in specs}), actor)
        mark_reviewed(connector, proposal)
        offered = {item.operation for item in proposal.items if item.verb == "new"}
        declined = sorted(offered - {item.operation for item in chosen})
        Declined.objects.update_or_create(connector=connector, defaults={"operations": declined})
    return connector


def stopped_call_warnings(
    proposal: Proposal, chosen: Collection[Item], existing: Connector | None
) -> list[str]:
    """Warnings about the waiting calls that `accept` would stop. Nothing is changed."""
    if not (changed := [item for item in chosen if item.before]):
        return []
    calls = Call.objects.filter(capability__in=[item.name for item in changed])
    # An outdated proposal gives no warnings here, since `accept` will refuse it.
    with suppress(ConfigError), transaction.atomic():
        with reporting_stopped_calls(calls) as warnings:
            accept(proposal, changed, existing, actor=GATEWAY)
        transaction.set_rollback(True)
        return warnings
    return []


def _load_description(
    stored: Connector | None, actor: Actor, person: User | None, run: Runner, source: str
) -> bytes:
    """Read the description, or one of the files that it refers to."""
    if stored:
        team_limits.check_source(actor, stored, source)
    if sources.is_url(source) or not actor.has_host_access:

        def download(sender: sources.Sender | None) -> bytes:
            return bytes(run(sources.download(source, sender)))

        sender = _compile(stored).sender if stored else None
        # Most descriptions are public, so an account is used only if it is there.
        if stored and sender and operator_accounts.find(stored.spec(), person):
            return operator_accounts.contact(stored.spec(), sender, person, download)
        return download(sender)
    return read_file(Path(source), called=source)


def _account_owner(request: ImportRequest, stored: Connector | None, actor: Actor) -> User | None:
    """The command line may use the account of a person who could import for themselves."""
    if isinstance(actor, PersonActor):
        return actor.user
    if not (request.account_of and stored and actor.has_host_access):
        return None
    person = User.objects.filter(username=request.account_of).first()
    if person is None or not may_import(PersonActor(person), stored):
        raise Forbidden(f"'{request.account_of}' is not a person who may import into '{stored}'.")
    record_event(actor, "account.import", person.username, connector=stored.name)
    return person


def _discover(
    entry: Entry,
    stored: Connector | None,
    person: User | None,
    run: Runner,
    secrets: Mapping[str, str],
) -> Discovery:
    def discover(sender: sources.Sender) -> Discovery:
        found: Discovery = run(sources.discover_and_close(sender))
        return found

    spec = Connector.parse(entry)
    if stored and not secrets:
        stored.set_spec(spec)
        sender = sources.sender_of(_compile(stored))
        return operator_accounts.contact(spec, sender, person, discover)
    if spec.account_auth():
        raise AccountNeeded(entry, is_stored=False)
    try:
        return discover(sources.unsaved_sender(entry, secrets))
    except ConfigError:
        with_oauth = entry | {"auth": {"type": "user_oauth"}}
        if (
            spec.type == "mcp"
            and entry.keys().isdisjoint({"auth", "command"})
            and _asks_for_oauth(with_oauth)
        ):
            raise AccountNeeded(with_oauth, is_stored=False) from None
        raise


def _asks_for_oauth(entry: Entry) -> bool:
    from accounts.connected.discovery import asks_for_oauth  # Few imports need its libraries.
    from accounts.connected.upstream import Upstream

    unsaved = Connector()
    unsaved.set_spec(Connector.parse(entry))
    return asks_for_oauth(Upstream(unsaved))


def _connector_entry(
    request: ImportRequest, base: Entry, stored: Connector | None, actor: Actor
) -> Entry:
    """`base` with the keys that the request sets, validated."""
    entry = base | _address_keys(request, actor.has_host_access) | request.settings
    if request.key_env:
        entry |= _credential_keys(entry, request.key_env)
    spec, current = Connector.parse(entry), stored.spec() if stored else None
    if current and spec.origin() != current.origin():
        message = _(
            "'%(name)s' points at %(origin)s, and its credentials go nowhere else. "
            "Change the connector first, or choose another name."
        )
        raise ConfigError(message % {"name": stored, "origin": current.origin()})
    # The upstream is contacted with these keys, so the actor needs the right to save them.
    if stored and not actor.may("change", Connector):
        actor.check_entries(Connector, [(spec, stored)])
    if not actor.has_host_access:
        try:
            host_access.check(stored, Connector, spec)
        except Forbidden:
            message = _("Only a manifest may point a connector at the gateway's host.")
            raise Forbidden(message) from None
    return spec.document()


def _address_keys(request: ImportRequest, on_host: bool) -> Entry:
    key, source = sources.address_key(request.type), request.source
    target = {key: request.base_url} if request.base_url else {}
    if request.type == "http" or not source:
        return target
    if on_host and request.type == "grpc" and (target or Path(source).is_file()):
        return target | {"descriptor_set": str(Path(source).resolve())}
    if target:
        raise ConfigError(f"--base-url does not go with {request.type}: SOURCE says where it is.")
    if on_host and request.type == "mcp" and not sources.is_url(source):
        return {"command": source}
    return {key: source}


def _credential_keys(entry: Entry, variable: str) -> Entry:
    key = "secret_env" if "command" in entry else "auth"
    if not isinstance(given := entry.get(key) or {}, dict):
        raise ConfigError(_("Give '%(key)s' as a mapping.") % {"key": key})
    if key == "secret_env":
        return {key: given | {variable: {"key_env": variable}}}
    return {key: {"type": "bearer"} | given | {"secret": None, "key_env": variable}}


def _compile(connector: Connector) -> CompiledConnector:
    return CompiledConnector(connector, Secret.objects.in_bulk(field_name="name"))
