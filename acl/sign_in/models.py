"""The OAuth clients that people have connected."""

from django.conf import settings
from django.db import models

from acl.models import Agent


class ClientConnection(models.Model):
    """A person's consent that one client may act as one agent. Ending it deletes the row."""

    id = models.CharField(primary_key=True, max_length=16, editable=False)
    person = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="client_connections"
    )
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="client_connections")
    client_id = models.TextField()
    # The client chose this name itself, so it proves nothing.
    client_name = models.TextField()
    redirect_host = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    # This is updated at most once a minute.
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ("view", "delete")
        verbose_name = "connected client"

    def __str__(self) -> str:
        return f"{self.client_name} ({self.person})"
