"""Identity providers, their secrets and problems, and the people who log in through them."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.dispatch import Signal

from accounts.providers.specs import ProviderSpec
from registry.models import ConfigObject, EntrySecret
from runtime.errors import ConfigError

# A person is paused when their provider has not confirmed them for this long.
PAUSE_AFTER = timedelta(hours=24)

# Sent with `provider`, inside the transaction that saves it.
provider_saved = Signal()


class ProviderManager(models.Manager["IdentityProvider"]):
    def bulk_create(self, *args: Any, **options: Any) -> list["IdentityProvider"]:
        """`registry.actions` saves with this method, for which Django sends no signal."""
        saved = super().bulk_create(*args, **options)
        for provider in saved:
            provider_saved.send(IdentityProvider, provider=provider)
        return saved


class IdentityProvider(ConfigObject):
    objects = ProviderManager()

    class Meta(ConfigObject.Meta):
        # Whoever controls a provider controls its people's rights, so only superusers may.
        default_permissions = ()

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> ProviderSpec:
        if key := next((key for key in ("secret", "client_secret") if key in entry), None):
            advice = "Name a variable with 'secret_env', or enter it in the console."
            raise ConfigError(f"An entry holds no client secret. {advice}", (key,))
        return ProviderSpec.parse(entry)

    def spec(self) -> ProviderSpec:
        return ProviderSpec.stored(self.entry())

    @property
    def title(self) -> str:
        return str(self.settings.get("description") or self.name)


class ProviderSecret(EntrySecret):
    """A provider's client secret, if it was entered in the console."""

    provider = models.OneToOneField(IdentityProvider, models.CASCADE, primary_key=True)

    def __str__(self) -> str:
        return str(self.provider)


class Outage(models.Model):
    """Why a provider could not be asked. The next good answer deletes the row."""

    provider = models.OneToOneField(IdentityProvider, models.CASCADE, primary_key=True)
    # It is stored in English, and translated when it is shown.
    problem = models.TextField()
    detail = models.TextField()
    started_at = models.DateTimeField(auto_now_add=True)
    last_seen_at = models.DateTimeField(auto_now=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.provider)


class Identity(models.Model):
    """Who an account is at a provider. It outlives the provider's entry."""

    person = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity")
    issuer = models.TextField()
    subject = models.TextField()
    # The provider of the latest login, and its origin at that time.
    provider = models.ForeignKey(
        IdentityProvider, models.SET_NULL, null=True, related_name="identities"
    )
    origin = models.TextField(default="")
    # Whether that provider has been switched off, removed or given another issuer.
    suspended = models.BooleanField(default=False)
    # The provider's names of the person's groups, and the groups that those gave here.
    claimed_groups = models.JSONField(default=list)
    given_groups = models.JSONField(default=list)
    encrypted_refresh_token = models.TextField(default="")
    # It is null before the first login, and once the provider no longer vouches for the person.
    confirmed_at = models.DateTimeField(null=True, db_index=True)
    # When the latest check began. A check claims the row by setting this.
    asked_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_identity_each")
        ]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


def identity_of(person: User) -> Identity | None:
    return getattr(person, "identity", None)


def valid_until(person: User) -> float:
    """The Unix time from which the person is paused. A local account needs no provider."""
    if (identity := identity_of(person)) is None:
        return math.inf
    if identity.confirmed_at is None:
        return math.inf if person.has_usable_password() else 0
    return 0 if identity.suspended else (identity.confirmed_at + PAUSE_AFTER).timestamp()
