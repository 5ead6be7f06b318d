"""The gateway's client at an authorization server: configured, named by a URL, or registered."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from yarl import URL

from accounts.connected.addresses import document_url, redirect_uri
from accounts.connected.discovery import Discovered, Text
from accounts.connected.models import UpstreamClient
from accounts.connected.upstream import Upstream, read
from audit.writer import record_event
from connectors.base import NotSent
from connectors.redaction import shortened
from runtime import keyring
from runtime.actors import GATEWAY
from runtime.orm_threads import execute

Source = UpstreamClient.Source
BASIC, POST, PUBLIC = "client_secret_basic", "client_secret_post", "none"
# Servers purge registrations that nobody uses, and then show an error instead of a consent page.
UNUSED_LIFE = timedelta(hours=1)
_LAST_TIMESTAMP = 2**35


class _Registered(msgspec.Struct):
    client_id: Annotated[Text, msgspec.Meta(min_length=1)]
    client_secret: Text | None = None
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None


class _Refusal(msgspec.Struct):
    error: Text = ""
    error_description: Text = ""


def metadata_document(connector: str) -> dict[str, Any]:
    """The client ID metadata document, whose own address is the client's id."""
    return _client_metadata(connector, PUBLIC) | {"client_id": document_url(connector)}


@transaction.atomic
def client_for(upstream: Upstream, found: Discovered, scope: str) -> UpstreamClient:
    """The stored client for these endpoints. The first process that needs it creates it."""
    connector, server = upstream.connector, found.server
    execute("SELECT pg_advisory_xact_lock(hashtext('upstream client'), %s)", [connector.pk])
    binding = {
        "connector": connector,
        "origin": upstream.origin,
        "issuer": server.issuer,
        "token_url": server.token_endpoint,
        "revocation_url": server.revocation_endpoint or "",
        "resource": found.resource,
        "redirect_uri": redirect_uri(connector.name),
    }
    offered = server.token_endpoint_auth_methods_supported or [BASIC]
    if client_id := upstream.auth.client_id:
        _check_same_issuer(upstream, server.issuer)
        source = Source.CONFIGURED
        method = POST if POST in offered and BASIC not in offered else BASIC
    elif server.client_id_metadata_document_supported and _is_public():
        source, method = Source.METADATA_DOCUMENT, PUBLIC
        client_id = document_url(connector.name)
    elif server.registration_endpoint:
        wanted = UpstreamClient(**binding, source=Source.REGISTERED, scope=scope)
        return _known(binding, scope) or _register(
            upstream, server.registration_endpoint, wanted, offered
        )
    else:
        raise NotSent(
            "its authorization server registers no clients, so an operator must register "
            f"{binding['redirect_uri']} there and give the connector a 'client_id'",
            transient=False,
        )
    return UpstreamClient.objects.get_or_create(
        {"auth_method": method}, **binding, source=source, client_id=client_id
    )[0]


def forget(client: UpstreamClient) -> None:
    """Mark a registration that the server no longer knows, so that a new one is made."""
    UpstreamClient.objects.filter(pk=client.pk).update(expires_at=timezone.now())


def _check_same_issuer(upstream: Upstream, issuer: str) -> None:
    """A client that an operator registered is valid only at the server where it was first used."""
    if upstream.auth.token_url:
        return
    earlier = upstream.connector.upstream_clients.filter(
        origin=upstream.origin, source=Source.CONFIGURED, client_id=upstream.auth.client_id or ""
    )
    if other := earlier.exclude(issuer=issuer).first():
        raise NotSent(
            f"its 'client_id' belongs to {other.issuer}, and it now names {issuer}, so an operator "
            "must give a new 'client_id', or 'authorize_url' and 'token_url'",
            transient=False,
        )


def _is_public() -> bool:
    """Whether an authorization server can be expected to fetch the gateway's metadata document."""
    return bool(settings.REACH_PUBLIC_URL.startswith("https://"))


def _known(binding: dict[str, Any], scope: str) -> UpstreamClient | None:
    now = timezone.now()
    clients = UpstreamClient.objects.filter(**binding, source=Source.REGISTERED, scope=scope)
    in_use = Q(accounts__isnull=False) | Q(created_at__gt=now - UNUSED_LIFE)
    return clients.filter(in_use).exclude(expires_at__lte=now).order_by("-pk").first()


def _register(
    upstream: Upstream, endpoint: str, client: UpstreamClient, offered: list[str]
) -> UpstreamClient:
    """Dynamic client registration, as in RFC 7591."""
    method = next((one for one in (POST, BASIC, PUBLIC) if one in offered), PUBLIC)
    asked = _client_metadata(upstream.connector.name, method)
    reply = upstream.request(
        "POST", endpoint, json=asked | ({"scope": client.scope} if client.scope else {})
    )
    if reply.status_code >= 300 or not (given := read(reply, _Registered)):
        refusal = read(reply, _Refusal) or _Refusal()
        reason = f"status {reply.status_code} {refusal.error} {refusal.error_description}".strip()
        cause = f"it did not register the gateway as a client ({shortened(reason, 300)})"
        raise NotSent(cause, transient=False)
    client.client_id = given.client_id
    client.auth_method = PUBLIC
    if given.client_secret:
        client.auth_method = given.token_endpoint_auth_method or method
        client.encrypted_secret = keyring.current().encrypt(given.client_secret.encode())
        if 0 < (end := given.client_secret_expires_at or 0) < _LAST_TIMESTAMP:
            client.expires_at = datetime.fromtimestamp(end, UTC)
    if client.auth_method not in (BASIC, POST, PUBLIC):
        raise NotSent("it asks for a kind of client authentication that the gateway lacks")
    client.save()
    details = {"issuer": client.issuer, "client_id": client.client_id}
    record_event(GATEWAY, "connector.register", upstream.connector.name, **details)
    return client


def _client_metadata(connector: str, auth_method: str) -> dict[str, Any]:
    is_local = URL(settings.REACH_PUBLIC_URL).host in ("localhost", "127.0.0.1", "::1")
    return {
        "client_name": "Agent-Reach",
        "application_type": "native" if is_local else "web",
        "redirect_uris": [redirect_uri(connector)],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method,
    }
