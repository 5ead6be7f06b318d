"""What a provider's answers do to a person: the first login, later ones, and a refusal."""

import re
import secrets
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Deactivation
from accounts.people import describe, is_name_taken
from accounts.providers.mapping import give_groups
from accounts.providers.models import Identity, IdentityProvider, identity_of, valid_until
from audit.writer import record_event
from registry.actions import config_transaction
from runtime import keyring
from runtime.actors import GATEWAY
from runtime.errors import ConfigError

if TYPE_CHECKING:
    from accounts.providers.oidc import Profile

MAX_NAME = 40


def record_login(provider: IdentityProvider, profile: "Profile", refresh_token: str | None) -> User:
    """Find or create the person's account, and store what the provider has just said."""
    spec = provider.spec()
    # This lock keeps names unique, and keeps the provider and links from changing meanwhile.
    with config_transaction():
        current = IdentityProvider.objects.filter(pk=provider.pk, enabled=True).first()
        if current is None or current.spec().origin() != spec.origin():
            raise ConfigError(_("This login is no longer valid. Start again."))
        key = {"issuer": spec.issuer_id, "subject": profile.subject}
        identity = Identity.objects.select_for_update().filter(**key).first()
        identity = identity or Identity.objects.create(person=_create_person(profile), **key)
        if identity.person.is_active and identity.person.is_staff:
            # Some providers give a refresh token only at the first login.
            if refresh_token or identity.origin != spec.origin():
                identity.encrypted_refresh_token = encrypt_token(refresh_token)
            identity.provider, identity.origin, identity.suspended = current, spec.origin(), False
            confirm(identity, profile)
        return identity.person


def confirm(identity: Identity, profile: "Profile") -> None:
    """Call this in a transaction that locks the identity."""
    assert identity.provider
    identity.claimed_groups, identity.confirmed_at = profile.groups, timezone.now()
    identity.save()
    give_groups(identity, identity.provider.spec().map_groups(profile.groups))
    person, email = identity.person, _valid_email(profile)
    # A local account keeps the address that a superuser gave it.
    if email not in ("", person.email) and not (person.email and person.has_usable_password()):
        change = {"before": {"email": person.email}, "after": {"email": email}}
        record_event(GATEWAY, "person.update", person.username, **change, issuer=identity.issuer)
        person.email = email
        person.save(update_fields=["email"])


def refuse(identity: Identity, error: str) -> None:
    """End all that the person holds. Call this in a transaction that locks the identity."""
    forget_confirmation(identity)
    Deactivation.objects.create(person=identity.person)
    name = identity.person.username
    record_event(GATEWAY, "person.refuse", name, issuer=identity.issuer, error=error)


def forget_confirmation(identity: Identity) -> None:
    """Take back all that the provider gave. Call this in a transaction that locks the identity."""
    identity.confirmed_at, identity.encrypted_refresh_token, identity.claimed_groups = None, "", []
    identity.save()
    give_groups(identity, [])


def resume_as_local(person: User) -> None:
    """A login by password ends a linked person's pause, but without the provider's groups."""
    if identity_of(person):
        with transaction.atomic():
            for identity in Identity.objects.select_for_update().filter(person=person):
                if identity.confirmed_at is None or valid_until(identity.person) <= time.time():
                    forget_confirmation(identity)


def encrypt_token(refresh_token: str | None) -> str:
    return keyring.current().encrypt(refresh_token.encode()) if refresh_token else ""


def _create_person(profile: "Profile") -> User:
    person = User(username=_new_name(profile), email=_valid_email(profile), is_staff=True)
    person.set_unusable_password()
    person.save()
    record_event(GATEWAY, "person.create", person.username, before=None, after=describe(person))
    return person


def _new_name(profile: "Profile") -> str:
    """Only ASCII is kept, so that a name cannot imitate another, and no `@`, as in an address."""
    hints = (hint.partition("@")[0].lower() for hint in (profile.username, profile.email))
    cleaned = (re.sub(r"[^a-z0-9_.-]+", "-", hint)[:MAX_NAME].strip("_.-") for hint in hints)
    name = stem = next(filter(None, cleaned), "")
    while not name or name == GATEWAY.name or is_name_taken(name):
        name = f"{stem or 'user'}-{secrets.token_hex(3)}"
    return name


def _valid_email(profile: "Profile") -> str:
    with suppress(ValidationError):
        return str(User._meta.get_field("email").clean(profile.email, None))
    return ""
