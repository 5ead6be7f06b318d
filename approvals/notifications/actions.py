"""Actions on a notification channel: entering its secrets, and sending a test."""

import msgspec

from approvals.notifications.credentials import Credentials, check
from approvals.notifications.models import TEST, Channel, ChannelSecret, Notification
from audit.writer import record_event
from registry.actions import config_transaction
from runtime import keyring
from runtime.actors import Actor
from runtime.errors import ConfigError


def set_credentials(channel: Channel, credentials: Credentials, *, actor: Actor) -> None:
    """Replace the URL and the secret together, so that nobody can redirect a stored secret."""
    # Entering the first secrets is part of adding a channel.
    if not actor.may("add", Channel) or ChannelSecret.objects.filter(channel=channel).exists():
        actor.require("change", Channel)
    spec = channel.spec()
    if spec.variables():
        raise ConfigError("This channel's secrets come from the environment.")
    check(spec, credentials)
    with config_transaction():
        encrypted = keyring.current().encrypt(msgspec.json.encode(credentials))
        stored = {"encrypted_value": encrypted, "origin": spec.origin()}
        ChannelSecret.objects.update_or_create(channel=channel, defaults=stored)
        # A `Retry-After` from the old URL says nothing about the new one.
        channel.notifications.filter(pauses_channel=True).update(pauses_channel=False)
        record_event(actor, "channel.set_secret", channel.name)


def send_test(channel: Channel, *, actor: Actor) -> Notification:
    """Queue a test notification. It is sent like any other, but is tried only once."""
    actor.require("change", Channel)
    with config_transaction():
        record_event(actor, "channel.test", channel.name)
        return channel.notifications.create(
            topic=TEST, subject=actor.name, data={"channel": channel.name}
        )
