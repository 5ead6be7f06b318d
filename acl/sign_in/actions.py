"""Changes to people's connected clients. Each writes its audit row in the same transaction."""

import secrets
import time
from collections.abc import Sequence
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from accounts import memberships
from accounts.actors import PersonActor
from acl.callers import CompiledAgent, key_digest
from acl.policy import Policy
from acl.sign_in import redirects
from acl.sign_in.models import AuthorizationCode, Client, ClientConnection
from audit.writer import record_event
from runtime.actors import GATEWAY, Actor, Forbidden

CODE_LIFETIME = timedelta(minutes=5)
# Two windows of one client may use the same refresh token at about the same time.
REUSE_GRACE_S = 60
# This bounds the row of a client that refreshes in a loop.
MAX_TOKENS_IN_GRACE = 100


class Refused(Exception):
    """A code or refresh token grants nothing. The message is for the client's developer."""


def agents_for(policy: Policy, person: User) -> list[CompiledAgent]:
    """The agents that the person may connect a client as."""
    groups = memberships.groups_of_blocking(person.username) or ()
    admitting = (agent for agent in policy.enabled_agents.values() if agent.admits(groups))
    return sorted(admitting, key=lambda agent: agent.name)


@transaction.atomic
def allow_client(
    client: Client,
    agent: CompiledAgent,
    *,
    code: str,
    code_challenge: str,
    redirect_uri: str,
    scopes: Sequence[str],
    actor: PersonActor,
) -> None:
    """Store the person's consent, for the client to collect with this code."""
    if not agent.admits(memberships.groups_of_blocking(actor.name) or ()):
        raise Forbidden
    now = timezone.now()
    Client.objects.filter(pk=client.pk).update(last_allowed_at=now)
    stored = AuthorizationCode.objects.create(
        digest=key_digest(code),
        client=client,
        person=actor.user,
        agent_id=agent.id,
        redirect_uri=redirect_uri,
        scopes=list(scopes),
        code_challenge=code_challenge,
        connection_id=secrets.token_hex(8),
        expires_at=now + CODE_LIFETIME,
    )
    details = {"connection": stored.connection_id, "agent": agent.name, "scopes": stored.scopes}
    record_event(actor, "client.allow", actor.name, **details, **_about(client, redirect_uri))


def deny_client(client: Client, redirect_uri: str, *, actor: PersonActor) -> None:
    record_event(actor, "client.deny", actor.name, **_about(client, redirect_uri))


def redeem_code(policy: Policy, code: AuthorizationCode) -> ClientConnection:
    """Exchange a code whose client and verifier have been checked.

    The caller holds a lock on the row, and must commit even if this raises `Refused`.
    """
    if code.used:
        if connection := ClientConnection.objects.filter(pk=code.connection_id).first():
            _end(connection, GATEWAY, "client.reuse", reused="authorization code")
        raise Refused("This code was already used, so its connection has ended. Sign in again.")
    if code.expires_at <= timezone.now():
        raise Refused("This code has expired. Sign in again.")
    _check_admitted(policy, code.person, code.agent_id)
    code.used = True
    code.save(update_fields=["used"])
    return ClientConnection.objects.create(
        id=code.connection_id,
        person=code.person,
        agent_id=code.agent_id,
        scopes=code.scopes,
        **_about(code.client, code.redirect_uri),
    )


def use_refresh_token(policy: Policy, connection: ClientConnection, number: int) -> None:
    """If this returns, the client may have the token with the next number.

    The caller holds a lock on the row, and must commit even if this raises `Refused`.
    """
    now, rotations_since = time.time(), connection.refresh_number - number
    recent = [used for used in connection.refresh_times if now - used <= REUSE_GRACE_S]
    if rotations_since < 0:  # The database was restored from before this token was issued.
        raise Refused("This refresh token is not known. Sign in again.")
    if rotations_since > len(recent):
        _end(connection, GATEWAY, "client.reuse", reused="refresh token")
        raise Refused(
            "This refresh token was already used, so its connection has ended. Sign in again."
        )
    _check_admitted(policy, connection.person, connection.agent_id)
    if rotations_since == 0:
        connection.refresh_number += 1
        connection.refresh_times = [*recent, now][-MAX_TOKENS_IN_GRACE:]
        connection.last_used_at = timezone.now()
        connection.save(update_fields=["refresh_number", "refresh_times", "last_used_at"])


def end_connection(connection: ClientConnection, *, actor: Actor, reason: str = "") -> None:
    """A person may end their own connection. Its tokens stop working from the next call."""
    if not (isinstance(actor, PersonActor) and actor.user.pk == connection.person_id):
        actor.require("delete", ClientConnection)
    _end(connection, actor, "client.revoke", **({"reason": reason} if reason else {}))


@transaction.atomic
def _end(connection: ClientConnection, actor: Actor, action: str, **details: str) -> None:
    deleted, _ = ClientConnection.objects.filter(pk=connection.pk).delete()
    if deleted:
        record_event(
            actor,
            action,
            connection.person.username,
            connection=connection.id,
            agent=connection.agent.name,
            client_id=connection.client_id,
            client_name=connection.client_name,
            **details,
        )


def _check_admitted(policy: Policy, person: User, agent_id: int) -> None:
    if not any(agent.id == agent_id for agent in agents_for(policy, person)):
        raise Refused("The person may no longer connect a client as this agent. Sign in again.")


def _about(client: Client, redirect_uri: str) -> dict[str, str]:
    host = redirects.host_of(redirect_uri)
    return {"client_id": client.id, "client_name": client.name, "redirect_host": host}
