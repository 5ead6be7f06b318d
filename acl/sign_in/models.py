"""OAuth clients, the codes that people grant them, and the connections that result."""

from django.conf import settings
from django.db import models

from acl.models import Agent


class Client(models.Model):
    """An application that registered itself, or a copy of its client ID metadata document."""

    # A random value, or the URL of the document.
    id = models.TextField(primary_key=True)
    # The client chose this name itself, so it proves nothing.
    name = models.TextField()
    redirect_uris = models.JSONField()
    # The scope of a request that names none.
    default_scope = models.TextField(default="")
    # This is empty for a public client.
    secret_digest = models.CharField(max_length=64, default="")
    created_at = models.DateTimeField(auto_now_add=True)
    last_allowed_at = models.DateTimeField(null=True)
    # When the document must be fetched again. A registered client has none.
    fresh_until = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class AuthorizationCode(models.Model):
    """A person's consent, which the client exchanges once for a connection."""

    digest = models.CharField(primary_key=True, max_length=64)
    client = models.ForeignKey(Client, models.CASCADE, related_name="+")
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="+")
    redirect_uri = models.TextField()
    scopes = models.JSONField(default=list)
    code_challenge = models.TextField()
    # The id that the connection will have. A used code is kept, so that its reuse can be detected.
    connection_id = models.CharField(max_length=16)
    used = models.BooleanField(default=False)
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.connection_id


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
    # The patterns that the client asked to be limited to. If there are none, only rules limit it.
    scopes = models.JSONField(default=list, editable=False)
    # The number of the refresh token that has not been used yet.
    refresh_number = models.BigIntegerField(default=0, editable=False)
    # The Unix times at which the most recent refresh tokens were first used, oldest first.
    refresh_times = models.JSONField(default=list, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    # This is updated at most once a minute.
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ("view", "delete")
        verbose_name = "connected client"

    def __str__(self) -> str:
        return f"{self.client_name} ({self.person})"
