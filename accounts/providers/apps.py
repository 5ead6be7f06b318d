"""Connects the signals that apply a change of a provider to its people."""

from django.apps import AppConfig
from django.db.models.signals import pre_delete


class ProvidersConfig(AppConfig):
    name = "accounts.providers"

    def ready(self) -> None:
        from accounts.providers import mapping, models

        models.provider_saved.connect(mapping.apply_provider)
        pre_delete.connect(mapping.withdraw_provider, sender=models.IdentityProvider)
