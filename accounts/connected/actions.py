"""Connecting and disconnecting accounts. Each action checks its actor and writes its audit row."""

import logging
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from accounts.connected.models import ConnectedAccount, Tokens, UpstreamClient, is_sendable
from audit.writer import record_event
from connectors.base import NotSent
from registry.models import Connector
from runtime.actors import Actor, Forbidden
from runtime.errors import ConfigError

MAX_SCOPE_LENGTH = 4096

log = logging.getLogger(__name__)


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
    person = owner_of_new_account(connector, actor)
    if not is_sendable(tokens.access_token):
        raise ConfigError(_("A token is one line of ASCII letters, digits and punctuation."))
    stored = {
        "origin": connector.spec().origin(),
        "client": client,
        "scope": scope,
        "missing_scope": "",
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


def owner_of_new_account(connector: Connector, actor: Actor) -> User | None:
    """Whose account the actor would connect: their own, or None for the shared one."""
    if (auth := connector.spec().account_auth()) is None:
        raise ConfigError(_("This connector does not use people's accounts."))
    if auth.shared:
        if not actor.may_on("change", connector):
            raise Forbidden(_("All callers share one account here. Ask an operator to connect it."))
        return None
    if not isinstance(actor, PersonActor):
        raise Forbidden
    return actor.user


@transaction.atomic
def disconnect(account: ConnectedAccount, *, actor: Actor) -> None:
    """Delete the account and its allowances, and then revoke its tokens at the upstream."""
    if account.person_id or not actor.may_on("change", account.connector):
        require_own_or_delete(actor, account.person_id)
    # The row is read again under its lock, because a refresh may have replaced the tokens.
    if (
        current := ConnectedAccount.objects.select_for_update().filter(pk=account.pk).first()
    ) is None:
        return
    # Otherwise connecting again for one's own client would let those programs back in.
    allowances = current.connector.allowances.filter(person=current.person)
    agents = sorted(allowances.values_list("agent__name", flat=True))
    allowances.delete()
    record_account_event(actor, "account.disconnect", current, allowances_ended=agents)
    current.delete()
    transaction.on_commit(lambda: _revoke(current), robust=True)


@transaction.atomic
def note_missing_scope(account_id: int, scope: str) -> bool:
    """Keep the scopes that an MCP server demands. Returns whether connecting again could help."""
    account = ConnectedAccount.objects.select_for_update().filter(pk=account_id).first()
    if account is None or account.client is None or not account.client.resource:
        return False
    # An operator's own `scope` is a limit. Scopes that were asked for in vain are not asked again.
    auth, missing = account.connector.spec().account_auth(), set(scope.split())
    if auth is None or auth.scope or not (missing := missing - set(account.scope.split())):
        return False
    merged = " ".join(sorted(missing.union(account.missing_scope.split())))
    if len(merged) > MAX_SCOPE_LENGTH:
        return False
    if merged != account.missing_scope:
        account.missing_scope = merged
        account.save(update_fields=["missing_scope"])
    return True


def record_refusal(actor: Actor, connector: str, reason: str) -> None:
    """Audit an attempt to connect that granted nothing."""
    record_event(actor, "account.refuse", actor.name, connector=connector, reason=reason)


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


def _revoke(account: ConnectedAccount) -> None:
    if account.client is None or not account.client.revocation_url:
        return
    from accounts.connected import oauth  # Authlib is loaded only by the processes that need it.
    from accounts.connected.upstream import Upstream

    try:
        oauth.revoke(Upstream(account.connector), account.client, account.tokens())
    except NotSent as error:
        log.warning("%s did not revoke a disconnected account: %s", account.connector, error)
