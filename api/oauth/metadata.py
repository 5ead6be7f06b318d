"""The documents by which an OAuth client finds the endpoints, and verifies what is signed."""

from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse

from api import openapi
from api.oauth import clients
from api.oauth.views import OAuthView
from api.views import json_response
from gateway import snapshot
from gateway.outcomes import Outcome


class KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class ServerMetadata(msgspec.Struct):
    # There is no `scopes_supported`: MCP clients would ask for all of those in place of their own.
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str
    revocation_endpoint: str
    jwks_uri: str
    client_id_metadata_document_supported: bool
    grant_types_supported: tuple[str, ...] = (*clients.GRANT_TYPES, "client_credentials")
    response_types_supported: tuple[str, ...] = ("code",)
    response_modes_supported: tuple[str, ...] = ("query",)
    code_challenge_methods_supported: tuple[str, ...] = ("S256",)
    token_endpoint_auth_methods_supported: tuple[str, ...] = clients.AUTH_METHODS
    revocation_endpoint_auth_methods_supported: tuple[str, ...] = clients.AUTH_METHODS
    authorization_response_iss_parameter_supported: bool = True


class ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    bearer_methods_supported: tuple[str, ...] = ("header",)
    resource_name: str = "Agent-Reach"


class Keys(OAuthView):
    @openapi.operation(
        "jwks", "The keys that verify tokens", public=True, replies={200: KeySet, 503: Outcome}
    )
    async def get(self, request: HttpRequest) -> HttpResponse:
        signer = (await snapshot.current()).policy.signer
        return json_response(KeySet(signer.public_keys()))


class AuthorisationServer(OAuthView):
    @openapi.operation("oauth_server", "RFC 8414", public=True, replies={200: ServerMetadata})
    async def get(self, request: HttpRequest) -> HttpResponse:
        url = settings.REACH_PUBLIC_URL
        metadata = ServerMetadata(
            issuer=url,
            authorization_endpoint=f"{url}/oauth/authorize",
            token_endpoint=f"{url}/oauth/token",
            registration_endpoint=f"{url}/oauth/register",
            revocation_endpoint=f"{url}/oauth/revoke",
            jwks_uri=f"{url}/.well-known/jwks.json",
            client_id_metadata_document_supported=settings.REACH_CLIENT_DOCUMENTS,
        )
        return json_response(metadata)


class ProtectedResource(OAuthView):
    @openapi.operation(None, "RFC 9728", public=True, replies={200: ResourceMetadata})
    async def get(self, request: HttpRequest) -> HttpResponse:
        url = settings.REACH_PUBLIC_URL
        resource = url + request.path.partition("oauth-protected-resource")[2].rstrip("/")
        return json_response(ResourceMetadata(resource, [url]))
