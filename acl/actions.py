"""Actions on keys and temporary roles. Agents and rules use `registry.actions`."""

import secrets
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from acl.callers import KEY_PREFIX, callback_secret, key_digest
from acl.models import Agent, Grant, Key, SigningKey
from acl.signing import new_signing_key
from acl.specs import AgentSpec
from audit.masking import mask_text
from audit.writer import record_event
from registry.actions import config_transaction, record_change
from runtime.actors import Actor, SystemActor
from runtime.errors import ConfigError
from runtime.specs import MAX_NAME

# A command on the host may give a role for longer.
MAX_GRANT = timedelta(days=365)


def create_key(
    agent: Agent, *, actor: Actor, expires_at: datetime | None = None
) -> tuple[Key, str]:
    """Return the new key's row and its text. The text is not stored, so it is shown only once."""
    actor.require("add", Key)
    if agent.spec().sign_in:
        message = _("People sign in as '%s', so it has no keys. Give programs another agent.")
        raise ConfigError(message % agent.name, ("agent",))
    if expires_at and expires_at <= timezone.now():
        raise ConfigError(_("Choose a time in the future."), ("expires_at",))
    key_id = secrets.token_hex(6)
    text = f"{KEY_PREFIX}{key_id}_{secrets.token_hex(24)}"
    with config_transaction():
        key = Key.objects.create(
            id=key_id, agent=agent, digest=key_digest(text), expires_at=expires_at
        )
        end = expires_at.isoformat() if expires_at else None
        record_change(actor, "key.create", agent.name, key_id=key.id, expires_at=end)
    return key, text


def revoke_key(key: Key, *, actor: Actor) -> None:
    actor.require("change", Key)
    with config_transaction():
        if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
            record_change(actor, "key.revoke", key.agent.name, key_id=key.id)


def revoke_keys(agent: Agent, *, actor: Actor) -> list[Key]:
    """Revoke all of an agent's keys at once. Returns those that were not revoked before."""
    actor.require("change", Key)
    with config_transaction():
        live = list(agent.keys.filter(revoked_at=None))
        for key in live:
            revoke_key(key, actor=actor)
    return live


def rotate_keys(agent: Agent, overlap: timedelta, *, actor: Actor) -> tuple[Key, str]:
    """Create a key, and let the agent's others work for `overlap` more at most."""
    actor.require("add", Key)
    actor.require("change", Key)
    end = timezone.now() + overlap
    with config_transaction():
        for key in agent.keys.filter(revoked_at=None).exclude(expires_at__lte=end):
            key.expires_at = end
            key.save(update_fields=["expires_at"])
            record_change(
                actor, "key.expire", agent.name, key_id=key.id, expires_at=end.isoformat()
            )
        return create_key(agent, actor=actor)


def reveal_callback_secret(agent: Agent, *, actor: Actor) -> str:
    actor.require("add", Key)
    record_event(actor, "credential.show_callback_secret", agent.name)
    return callback_secret(agent.pk)


def rotate_signing_key(*, revoke: bool = False, actor: Actor) -> SigningKey:
    actor.require("change", SigningKey)
    with config_transaction():
        if revoke:
            SigningKey.objects.all().delete()
        SigningKey.objects.filter(retired_at=None).update(retired_at=timezone.now())
        key = new_signing_key()
        key.save()
        record_change(actor, "signing_key.rotate", key.id, revoked_tokens=revoke)
    return key


def grant_role(
    agent: Agent,
    role: str,
    expires_at: datetime,
    *,
    reason: str,
    session_id: str = "",
    actor: Actor,
) -> Grant:
    actor.require("add", Grant)
    try:
        AgentSpec.parse({"name": agent.name, "roles": [role]})
    except ConfigError as error:
        raise ConfigError(str(error.each()[0]), ("role",)) from None
    if not reason.strip():
        raise ConfigError(_("Say why the role is needed."), ("reason",))
    if expires_at <= timezone.now():
        raise ConfigError(_("A temporary role must end in the future."), ("expires_at",))
    if expires_at > timezone.now() + MAX_GRANT and not isinstance(actor, SystemActor):
        raise ConfigError(_("A temporary role lasts a year at most."), ("expires_at",))
    if len(session_id) > MAX_NAME:
        message = _("A session id has at most %d characters.") % MAX_NAME
        raise ConfigError(message, ("session_id",))
    terms = {"role": role, "session_id": session_id, "reason": mask_text(reason)}
    with config_transaction():
        grant = Grant.objects.create(
            agent=agent, expires_at=expires_at, granted_by=actor.name, **terms
        )
        record_change(actor, "grant.create", agent.name, expires_at=expires_at.isoformat(), **terms)
    return grant


def end_grant(grant: Grant, *, actor: Actor) -> None:
    actor.require("change", Grant)
    now = timezone.now()
    with config_transaction():
        if Grant.objects.filter(pk=grant.pk, expires_at__gt=now).update(expires_at=now):
            record_change(actor, "grant.end", grant.agent.name, role=grant.role)
