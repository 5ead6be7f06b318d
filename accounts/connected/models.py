"""The accounts that people have connected at upstreams, and the OAuth clients behind them."""

import re

import msgspec
from django.conf import settings
from django.db import models

from registry.models import Connector
from runtime import keyring

MAX_TOKEN_LENGTH = 16 * 1024


def is_sendable(token: object) -> bool:
    """Whether a header can carry this token."""
    return (
        isinstance(token, str)
        and len(token) <= MAX_TOKEN_LENGTH
        and bool(re.fullmatch("[!-~]+( [!-~]+)*", token))
    )


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str | None = None

    def __repr__(self) -> str:
        return "Tokens(…)"

    def encrypted(self) -> str:
        return keyring.current().encrypt(msgspec.json.encode(self))


class UpstreamClient(models.Model):
    """The gateway as an OAuth client of one connector's authorization server.

    A row's endpoints never change. An account keeps the row that it was connected through, so its
    tokens go only to the server that issued them.
    """

    class Source(models.TextChoices):
        CONFIGURED = "configured"
        METADATA_DOCUMENT = "metadata_document"
        REGISTERED = "registered"

    connector = models.ForeignKey(Connector, models.CASCADE, related_name="upstream_clients")
    origin = models.TextField()
    # It is empty if the endpoints are configured and no metadata names them.
    issuer = models.TextField()
    token_url = models.TextField()
    revocation_url = models.TextField()
    # The resource indicator of RFC 8707. Only an MCP server has one.
    resource = models.TextField()
    redirect_uri = models.TextField()
    source = models.TextField(choices=Source)
    client_id = models.TextField()
    auth_method = models.TextField()
    # The scopes that it was registered for.
    scope = models.TextField()
    # A configured client's secret is read from the connector, so that it can be replaced.
    encrypted_secret = models.TextField(editable=False)
    # From this time on, the server no longer knows this registration.
    expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.client_id


class PendingAuthorization(models.Model):
    """An authorization request whose answer has not come back. The answer deletes the row."""

    state_digest = models.TextField(primary_key=True)
    # The digest of the browser's session key.
    session_digest = models.TextField()
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    client = models.ForeignKey(UpstreamClient, models.CASCADE, related_name="+")
    shared = models.BooleanField()
    # Whether the server has said that its answers name it, as in RFC 9207.
    requires_iss = models.BooleanField()
    # The `iss` of a server that has no metadata must be on this origin.
    authorize_origin = models.TextField()
    scope = models.TextField()
    encrypted_verifier = models.TextField(editable=False)
    # What the page that began the request needs in order to finish it.
    context = models.JSONField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.person} at {self.client.connector}"


class ConnectedAccount(models.Model):
    """One person's credential for one connector. Disconnecting it deletes the row."""

    # It is null for the one account that an operator connected for all callers.
    person = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="connected_accounts"
    )
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="accounts")
    # The tokens are used only while the connector's origin is still this one.
    origin = models.TextField()
    # It is null for a token that was pasted.
    client = models.ForeignKey(UpstreamClient, models.CASCADE, null=True, related_name="accounts")
    # The scopes that were asked for, and those that the upstream has demanded since.
    scope = models.TextField(default="")
    missing_scope = models.TextField(default="")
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

    def tokens(self) -> Tokens:
        return msgspec.json.decode(keyring.current().decrypt(self.encrypted_tokens), type=Tokens)
