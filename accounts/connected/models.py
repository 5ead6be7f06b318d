"""The accounts that people have connected at upstreams."""

from django.conf import settings
from django.db import models

from registry.models import Connector


class ConnectedAccount(models.Model):
    """One person's credential for one connector. Disconnecting it deletes the row."""

    # It is null for the one account that an operator connected for all callers.
    person = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="connected_accounts"
    )
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="accounts")
    # The tokens are used only while the connector's origin is still this one.
    origin = models.TextField()
    encrypted_tokens = models.TextField(editable=False)
    # When the access token expires, if the upstream said so.
    expires_at = models.DateTimeField(null=True)
    connected_by = models.TextField()
    connected_at = models.DateTimeField()

    class Meta:
        ordering = ["-connected_at"]
        default_permissions = ("view", "delete")
        constraints = [
            models.UniqueConstraint(
                fields=["person", "connector"],
                condition=models.Q(person__isnull=False),
                name="one_account_each",
            ),
            models.UniqueConstraint(
                fields=["connector"],
                condition=models.Q(person__isnull=True),
                name="one_shared_account",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.connector} ({self.person or self.connected_by})"
