"""Approval tickets, what each one requires, and the votes on them."""

from typing import Any

import msgspec
from django.conf import settings
from django.db import models

from acl.models import Owned
from runtime import keyring
from runtime.models import InternalModel


class TicketState(models.TextChoices):
    OPEN = "open"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Ticket(Owned):
    """One call's request for approval. It has the id of that call."""

    id = models.UUIDField(primary_key=True)
    state = models.TextField(choices=TicketState, default=TicketState.OPEN)
    agent_name = models.TextField()
    capability = models.TextField()
    connector = models.TextField(default="")
    user_hint = models.TextField()
    session_id = models.TextField()
    trace_id = models.TextField()
    encrypted_arguments = models.TextField()
    # The arguments as the audit log has them. The inbox shows and searches only these.
    masked_arguments = models.JSONField(null=True)
    # Its session's labels when it opened, each with the id and the capability of the call that
    # brought it.
    labels = models.JSONField(default=dict)
    created_at = models.DateTimeField(db_index=True)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ("view",)
        permissions = [("decide_ticket", "Can decide tickets that name no group")]
        indexes = [
            models.Index(
                fields=[field], name=f"open_tickets_by_{field}", condition=models.Q(state="open")
            )
            for field in ("agent_id", "expires_at")
        ]

    def __str__(self) -> str:
        return f"{self.agent_name} → {self.capability}"

    def arguments(self) -> dict[str, Any]:
        """The arguments exactly as they will be sent."""
        return msgspec.json.decode(keyring.current().decrypt(self.encrypted_arguments), type=dict)


class TicketRequirement(InternalModel):
    """One `acl.requirements.Requirement` of a ticket, which is approved when all are met."""

    ticket = models.ForeignKey(Ticket, models.CASCADE, related_name="requirements")
    rule = models.TextField()
    when = models.TextField()
    reason = models.TextField()
    by_user = models.BooleanField()
    groups = models.JSONField()
    quorum = models.PositiveIntegerField()
    # How many eligible people had approved at the last decision. `quorum.standing` counts again.
    approvals = models.PositiveIntegerField()

    class Meta(InternalModel.Meta):
        ordering = ["pk"]

    @property
    def is_met(self) -> bool:
        return self.approvals >= self.quorum

    @property
    def deciding_groups(self) -> list[str]:
        return list(self.groups or ["approvers"])


UNMET = models.Q(approvals__lt=models.F("quorum"))


class Vote(models.Model):
    """One person's decision on one ticket."""

    ticket = models.ForeignKey(Ticket, models.CASCADE, related_name="votes")
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    username = models.TextField()
    approve = models.BooleanField()
    comment = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["created_at"]
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["ticket", "person"], name="one_vote_each")]

    def __str__(self) -> str:
        return f"{'approved' if self.approve else 'rejected'} by {self.username}"
