"""Connecting and disconnecting accounts. Each action checks its actor and writes its audit row."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from accounts.actors import PersonActor
from accounts.connected.models import ConnectedAccount, Tokens, UpstreamClient
from audit.writer import record_event
from registry.models import Connector
from runtime.actors import Actor, Forbidden


@transaction.atomic
def connect(
    connector: Connector,
    tokens: Tokens,
    *,
    expires_at: datetime | None = None,
    client: UpstreamClient | None = None,
    scope: str = "",
    actor: Actor,
) -> ConnectedAccount:
    """Store the actor's account, or the shared one. It replaces any that was there."""
    person = actor.user if isinstance(actor, PersonActor) else None
    if connector.settings.get("auth", {}).get("shared"):
        actor.require_on("change", connector)
        person = None
    elif person is None:
        raise Forbidden
    stored = {
        "origin": connector.spec().origin(),
        "client": client,
        "scope": scope,
        "encrypted_tokens": tokens.encrypted(),
        "expires_at": expires_at,
        "connected_by": actor.name,
        "connected_at": timezone.now(),
    }
    account, _created = ConnectedAccount.objects.update_or_create(
        stored, connector=connector, person=person
    )
    record_account_event(actor, "account.connect", account)
    return account


@transaction.atomic
def disconnect(account: ConnectedAccount, *, actor: Actor) -> None:
    if account.person_id or not actor.may_on("change", account.connector):
        require_own_or_delete(actor, account.person_id)
    deleted, _counts = ConnectedAccount.objects.filter(pk=account.pk).delete()
    if deleted:
        record_account_event(actor, "account.disconnect", account)


def require_own_or_delete(actor: Actor, person_id: int | None) -> None:
    """Raise `Forbidden` unless the actor is this person, or may disconnect anyone's account."""
    if not (isinstance(actor, PersonActor) and actor.user.pk == person_id):
        actor.require("delete", ConnectedAccount)


def record_account_event(
    actor: Actor, action: str, account: ConnectedAccount, **details: Any
) -> None:
    """The event's subject is the person, or the connector if the account is shared."""
    connector, person = account.connector.name, account.person
    subject = person.username if person else connector
    details |= {"connector": connector, "origin": account.origin, "shared": person is None}
    record_event(actor, action, subject, **details)
