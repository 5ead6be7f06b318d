"""Notification channels, their secrets, and the queue of notifications."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from django.db import models
from django.db.models import Q
from django.utils import timezone

from approvals.models import Ticket
from approvals.notifications.specs import ChannelSpec, HookSpec, channel_spec
from registry.models import ConfigObject, EntrySecret
from runtime.errors import ConfigError
from runtime.fields import DocumentField

TEST = "test"


class Channel(ConfigObject):
    """A destination for notifications, such as a chat group or a mail address."""

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> ChannelSpec:
        spec = channel_spec(str(entry.get("type", "")))
        if "url" in entry and issubclass(spec, HookSpec):
            advice = "Name a variable with 'url_env', or enter it in the console."
            raise ConfigError(f"A hook's URL is a secret. {advice}", ("url",))
        return spec.parse(entry)

    @property
    def type(self) -> str:
        return str(self.settings["type"])

    def spec(self) -> ChannelSpec:
        return channel_spec(self.type).stored(self.entry())


class ChannelSecret(EntrySecret):
    """A channel's URL and its signing secret or password, encrypted together."""

    channel = models.OneToOneField(Channel, models.CASCADE, primary_key=True)

    def __str__(self) -> str:
        return str(self.channel)


class Notification(models.Model):
    """One message to one channel, kept until it has been delivered and for a while after."""

    class State(models.TextChoices):
        QUEUED = "queued"
        SENDING = "sending"
        SENT = "sent"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid4)
    channel = models.ForeignKey(
        Channel, models.CASCADE, related_name="notifications", db_index=False
    )
    topic = models.TextField()
    subject = models.TextField()
    # There is no constraint, so that a notification never blocks a decision or a deletion.
    ticket = models.ForeignKey(
        Ticket, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    # The arguments in it are masked.
    data = DocumentField()
    state = models.TextField(choices=State, default=State.QUEUED)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(default="")
    # The recipients of a mail who have it already, and whom a retry leaves out.
    reached = models.JSONField(default=list)
    # Whether the service answered with `Retry-After`. The whole channel then waits for `due_at`.
    pauses_channel = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    tried_at = models.DateTimeField(null=True)
    # If it is queued, when to send it. If it is being sent, when the lease ends. Otherwise null.
    due_at = models.DateTimeField(null=True, default=timezone.now)

    class Meta:
        db_table = "notices_notice"
        default_permissions = ()
        indexes = [
            models.Index(fields=["channel", "tried_at"], name="notices_by_try"),
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="notices_due"),
            models.Index(fields=["created_at"], name="notices_by_age"),
        ]

    def __str__(self) -> str:
        return f"{self.topic} {self.subject}"
