"""The secret of a channel, hook or identity provider: from the environment, or entered by hand.

An entered secret is stored encrypted with its entry's origin, and is used only while that origin
stays the same. So an edit cannot send a stored secret to another server.
"""

import os
from typing import Any

from django.db.models import Model
from django.utils.translation import gettext as _

from registry.actions import config_transaction, record_change
from runtime import keyring
from runtime.actors import Actor
from runtime.errors import ConfigError


def store(table: type[Model], entry: Any, value: bytes, *, actor: Actor) -> None:
    """The table has the entry as its primary key, and columns `encrypted_value` and `origin`."""
    with config_transaction():
        columns = {
            "encrypted_value": keyring.current().encrypt(value),
            "origin": entry.spec().origin(),
        }
        table._default_manager.update_or_create(pk=entry.pk, defaults=columns)
        record_change(actor, f"{entry._meta.model_name}.set_secret", entry.name)


def load(table: type[Model], entry: Any) -> bytes | None:
    rows = table._default_manager.filter(pk=entry.pk, origin=entry.spec().origin())
    encrypted = rows.values_list("encrypted_value", flat=True).first()
    return keyring.current().decrypt(encrypted) if encrypted else None


def from_environment(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise ConfigError(_("The environment variable %s is not set.") % variable)
