"""Asking providers again about people who logged in earlier, with their refresh tokens."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_noop

from accounts.providers import identities
from accounts.providers.errors import Refused, Unavailable
from accounts.providers.models import PAUSE_AFTER, Identity, IdentityProvider, Outage, identity_of
from runtime import keyring

# This leaves time for several more tries within the hour.
CHECK_AFTER = timedelta(minutes=45)
# It is longer than the requests of one check can take, so a token is never sent twice at once.
RETRY_AFTER = timedelta(minutes=3)
# The relations from a person to what they can hold, apart from a browser session.
HOLDINGS = ("client_connections", "allowances", "tokens")

log = logging.getLogger(__name__)


def claim_due(limit: int) -> list[Identity]:
    now = timezone.now()
    holds = Q(person__last_login__gt=now - timedelta(seconds=settings.SESSION_COOKIE_AGE))
    for relation in HOLDINGS:
        holds |= Q(person__in=User.objects.filter(**{f"{relation}__isnull": False}))
    return _claim(Identity.objects.filter(holds, confirmed_at__lt=now - CHECK_AFTER), limit)


def check_now(person: User) -> None:
    """Read a linked person's groups again when they log in with their password."""
    if identity_of(person):
        for identity in _claim(Identity.objects.filter(person=person), 1):
            check(identity)
        person.refresh_from_db()


def check(identity: Identity) -> None:
    """Ask about one claimed identity. An outage changes nothing about the person."""
    from accounts.providers.oidc import Client

    assert identity.provider
    with suppress(Unavailable), tracking_outage(identity.provider):
        client = Client(identity.provider)
        if identity.origin != client.spec.origin():
            # The provider would refuse another client's token, as if it refused the person.
            raise Unavailable(gettext_noop("The client id has changed since people logged in."))
        refresh_token = keyring.current().decrypt(identity.encrypted_refresh_token).decode()
        try:
            tokens = client.refresh(refresh_token)
            # The old token may be spent, so the new one is stored before anything else can fail.
            if rotated := identities.encrypt_token(tokens.refresh_token):
                _if_unchanged(identity).update(encrypted_refresh_token=rotated)
                identity.encrypted_refresh_token = rotated
            profile = client.profile_at_refresh(tokens, identity.subject)
        except Refused as error:
            with transaction.atomic():
                for current in _if_unchanged(identity).select_for_update():
                    identities.refuse(current, str(error))
            return
        with transaction.atomic():
            for current in _if_unchanged(identity).filter(suspended=False).select_for_update():
                identities.confirm(current, profile)


@contextmanager
def tracking_outage(provider: IdentityProvider, *, proves_recovery: bool = True) -> Iterator[None]:
    """Record why the provider could not be asked, for the console, or that it now can be."""
    try:
        yield
    except Unavailable as error:
        columns = {"problem": error.problem, "detail": error.detail}
        with suppress(IntegrityError):  # The provider was removed meanwhile.
            if Outage.objects.update_or_create(provider=provider, defaults=columns)[1]:
                log.warning("The identity provider %s cannot be asked: %s", provider.name, error)
        raise
    if proves_recovery:
        Outage.objects.filter(provider=provider).delete()


def _claim(wanted: QuerySet[Identity], limit: int) -> list[Identity]:
    now = timezone.now()
    askable = (
        wanted.filter(person__is_active=True, suspended=False, confirmed_at__gt=now - PAUSE_AFTER)
        .exclude(encrypted_refresh_token="")
        .exclude(asked_at__gt=now - RETRY_AFTER)
        .order_by(F("asked_at").asc(nulls_first=True))
    )
    with transaction.atomic():
        claimed = list(askable.select_for_update(skip_locked=True, of=["self"])[:limit])
        Identity.objects.filter(pk__in=[one.pk for one in claimed]).update(asked_at=now)
    return claimed


def _if_unchanged(identity: Identity) -> QuerySet[Identity]:
    """A login or a new link replaces the token, and an answer about the old one is then dropped."""
    token = identity.encrypted_refresh_token
    return Identity.objects.filter(pk=identity.pk, encrypted_refresh_token=token)
