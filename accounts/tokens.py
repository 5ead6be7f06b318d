"""Personal tokens, with which a program acts as a person at the operator API."""

import secrets
import time
from collections.abc import Collection
from datetime import datetime, timedelta
from hashlib import sha256

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import second_factors
from accounts.actors import PersonActor, TokenActor
from accounts.models import PersonalToken, Scope, SecondFactorRequirement
from accounts.providers.models import identity_of, valid_until
from audit.masking import mask_text
from audit.writer import record_event
from runtime.actors import Actor, Forbidden, SystemActor
from runtime.errors import ConfigError

PREFIX = "reach_pat_"
DEFAULT_SCOPES = (Scope.READ, Scope.WRITE)
DEFAULT_LIFETIME = timedelta(days=90)
MAX_NAME = 60
MAX_PER_PERSON = 100
LAST_USE_INTERVAL = timedelta(minutes=1)


@transaction.atomic
def create_token(
    person: User,
    *,
    actor: Actor,
    name: str = "",
    scopes: Collection[str] = DEFAULT_SCOPES,
    expires_at: datetime | None = None,
    has_second_factor: bool = False,
) -> tuple[PersonalToken, str]:
    """Return the new token's row and its text. The text is not stored, so it is shown only once.

    `has_second_factor` says that the person has just logged in with one.
    """
    if isinstance(actor, TokenActor) or not (isinstance(actor, SystemActor) or _is(actor, person)):
        raise Forbidden(_("A token is made on /me/, or by `reach token create` on the host."))
    now = timezone.now()
    expires_at = expires_at or now + DEFAULT_LIFETIME
    _check_terms(name, scopes, expires_at)
    # With the lock, a deactivation either comes first or deletes this token.
    person = User.objects.select_for_update().get(pk=person.pk)
    token_id = secrets.token_hex(6)
    text = f"{PREFIX}{token_id}_{secrets.token_hex(24)}"
    token = PersonalToken(
        id=token_id,
        person=person,
        name=mask_text(name),
        digest=_digest(text),
        scopes=[scope for scope in Scope.values if scope in scopes],
        has_second_factor=has_second_factor,
        expires_at=expires_at,
    )
    if reason := why_unusable(token):
        raise ConfigError(reason)
    person.tokens.filter(expires_at__lte=now).delete()
    if person.tokens.count() >= MAX_PER_PERSON:
        raise ConfigError(_("A person has at most %d tokens. Revoke one first.") % MAX_PER_PERSON)
    token.save(force_insert=True)
    terms = {"name": token.name, "scopes": token.scopes, "expires_at": expires_at.isoformat()}
    record_event(actor, "token.create", person.username, id=token.id, **terms)
    return token, text


@transaction.atomic
def revoke_token(token: PersonalToken, *, actor: Actor) -> None:
    """A person may revoke their own, and a superuser anyone's."""
    if not _is(actor, token.person):
        actor.require("change", User)
    deleted, _counts = PersonalToken.objects.filter(pk=token.pk).delete()
    if deleted:
        record_event(actor, "token.revoke", token.person.username, id=token.id, name=token.name)


def find_token(text: str) -> PersonalToken | None:
    """The stored token with this text, whether or not it can be used now."""
    if not text.startswith(PREFIX):
        return None
    tokens = PersonalToken.objects.select_related("person__identity")
    return tokens.filter(digest=_digest(text)).first()


def tokens_of(person: User) -> list[tuple[PersonalToken, str | None]]:
    """Each of the person's tokens, with the reason if it cannot be used."""
    return [(token, why_unusable(token)) for token in person.tokens.all()]


def why_unusable(token: PersonalToken) -> str | None:
    person = token.person
    if token.expires_at <= timezone.now():
        return _("This token has expired.")
    if not (person.is_active and person.is_staff):
        return _("%s is deactivated.") % person
    if valid_until(person) <= time.time():
        return _("%s must log in through their identity provider first.") % person
    if needs_second_factor(person) and not (
        token.has_second_factor and second_factors.factors_of(person).exists()
    ):
        return _("%s needs a second factor, so their token must be made with one.") % person
    return None


def needs_second_factor(person: User) -> bool:
    """An account with neither a password nor a provider cannot give one, and is not exempt."""
    if identity_of(person):
        return second_factors.is_required(person)
    return SecondFactorRequirement.objects.filter(group__user=person).exists()


def record_use(token: PersonalToken) -> None:
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USE_INTERVAL:
        PersonalToken.objects.filter(pk=token.pk).update(last_used_at=now)


def _check_terms(name: str, scopes: Collection[str], expires_at: datetime) -> None:
    if len(name) > MAX_NAME or not name.isprintable():
        raise ConfigError(_("A token's name has at most %d characters.") % MAX_NAME, ("name",))
    if not scopes or not set(scopes) <= set(Scope.values):
        message = _("Give one or more of these scopes: %s.") % ", ".join(Scope.values)
        raise ConfigError(message, ("scopes",))
    if expires_at <= timezone.now():
        raise ConfigError(_("Choose a time in the future."), ("expires_at",))


def _is(actor: Actor, person: User) -> bool:
    return isinstance(actor, PersonActor) and actor.user.pk == person.pk


def _digest(text: str) -> str:
    # A token has 192 random bits, so a fast hash gives nothing away.
    return sha256(text.encode()).hexdigest()
