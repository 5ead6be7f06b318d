"""Finding a connector's authorization server, as the Authorization chapter of MCP describes it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from pydantic import TypeAdapter
from yarl import URL

from accounts.connected.upstream import Document, Upstream, read
from connectors.base import NotSent
from connectors.egress import WebUrl
from connectors.http import client
from connectors.http.challenges import bearer_challenge

# Text from a server that is stored or put in a URL.
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]*\Z", max_length=4096)]

_WEB_URL = TypeAdapter(WebUrl)
# Listing tools changes nothing and opens no session.
_PROBE = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


class ServerMetadata(msgspec.Struct, frozen=True):
    """What is used of RFC 8414 and OpenID Connect Discovery."""

    issuer: Text
    authorization_endpoint: Text
    token_endpoint: Text
    registration_endpoint: Text | None = None
    revocation_endpoint: Text | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class _ResourceMetadata(msgspec.Struct):
    """What is used of RFC 9728."""

    resource: Text
    authorization_servers: Annotated[list[Text], msgspec.Meta(min_length=1)]
    scopes_supported: list[Text] | None = None


@dataclass(frozen=True)
class Discovered:
    server: ServerMetadata
    resource: str
    scopes: list[str]


def discover(upstream: Upstream) -> Discovered:
    """Where to send a person, and what to ask for. Raises `NotSent`."""
    auth = upstream.auth
    if auth.authorize_url and auth.token_url:
        found = _for_endpoints(upstream, auth.authorize_url, auth.token_url)
    else:
        found = _from_mcp_server(upstream)
    return replace(found, scopes=auth.scope.split()) if auth.scope else found


def _for_endpoints(upstream: Upstream, authorize_url: str, token_url: str) -> Discovered:
    """Metadata that names the configured endpoints adds the issuer and the revocation endpoint."""
    with suppress(NotSent):
        if upstream.mcp_url:
            found = _from_mcp_server(upstream)
        else:
            found = Discovered(_server_metadata(upstream, str(URL(authorize_url).origin())), "", [])
        server = found.server
        if (server.authorization_endpoint, server.token_endpoint) == (authorize_url, token_url):
            return found
    resource = upstream.mcp_url and _canonical(upstream.mcp_url)
    return Discovered(ServerMetadata("", authorize_url, token_url), resource, [])


def _from_mcp_server(upstream: Upstream) -> Discovered:
    challenge = _challenge(upstream) or {}
    # A server of the revision 2025-03-26 has no resource metadata, and is its own issuer.
    resource = _resource_metadata(upstream, challenge) or _ResourceMetadata(
        _canonical(upstream.mcp_url), [str(URL(upstream.mcp_url).origin())]
    )
    server = _server_metadata(upstream, resource.authorization_servers[0])
    if "S256" not in (server.code_challenge_methods_supported or ()):
        raise _unusable("its authorization server does not offer PKCE with S256")
    scopes = challenge.get("scope", "").split() or resource.scopes_supported or []
    # Asking for this scope alone would replace the server's default scopes.
    if scopes and "offline_access" in (server.scopes_supported or ()):
        scopes = [*scopes, "offline_access"]
    return Discovered(server, resource.resource, scopes)


def asks_for_oauth(upstream: Upstream) -> bool:
    """Whether an MCP server refuses strangers, and names an authorization server that will do."""
    with suppress(NotSent):
        return _challenge(upstream) is not None and bool(discover(upstream))
    return False


def _challenge(upstream: Upstream) -> dict[str, str] | None:
    """The challenge of the server's 401 to a request with no token, or None if it gives no 401."""
    url: URL | None = URL(upstream.mcp_url)
    own = upstream.connector.settings.get("headers", {})
    headers = own | {"Accept": "application/json, text/event-stream"}
    for _ in range(client.MAX_REDIRECTS):
        if url is None:
            break
        reply = upstream.request("POST", str(url), json=_PROBE, headers=headers)
        if reply.status_code == 401:
            return bearer_challenge(reply.headers.get("WWW-Authenticate", ""))
        url = client.same_origin(url, reply.headers["Location"]) if reply.is_redirect else None
    return None


def _resource_metadata(upstream: Upstream, challenge: dict[str, str]) -> _ResourceMetadata | None:
    url, name = URL(upstream.mcp_url), "oauth-protected-resource"
    named = challenge.get("resource_metadata")
    places = [named] if named else [_well_known(url, name), _well_known(url.origin(), name)]
    for found in _documents(upstream, places, _ResourceMetadata):
        # Otherwise this server could get a token that is meant for another one.
        if not _covers(_checked_url(upstream, found.resource), url):
            raise _unusable(f"its metadata describes another resource, {found.resource}")
        return found
    if named:
        raise _unusable("its protected resource metadata cannot be read")
    return None


def _server_metadata(upstream: Upstream, issuer: str) -> ServerMetadata:
    url, cause = _checked_url(upstream, issuer), "it has no OAuth metadata that can be read"
    places = [
        _well_known(url, "oauth-authorization-server"),
        _well_known(url, "openid-configuration"),
        f"{issuer.rstrip('/')}/.well-known/openid-configuration",
    ]
    # An origin with and without a final slash has the same metadata address.
    same = {issuer} if url.raw_path != "/" else {issuer.rstrip("/"), f"{issuer.rstrip('/')}/"}
    for found in _documents(upstream, places, ServerMetadata):
        if found.issuer not in same:
            cause = f"the metadata of {issuer} names another issuer"
            continue
        for field, endpoint in msgspec.structs.asdict(found).items():
            if field.endswith("_endpoint") and endpoint is not None:
                _checked_url(upstream, endpoint)
        return found
    raise _unusable(cause)


def _documents(upstream: Upstream, places: list[str], kind: type[Document]) -> Iterator[Document]:
    for place in dict.fromkeys(places):
        url: URL | None = _checked_url(upstream, place)
        for _ in range(client.MAX_REDIRECTS):
            if url is None:
                break
            reply = upstream.request("GET", str(url))
            if reply.status_code == 200 and (found := read(reply, kind)):
                yield found
            url = client.same_origin(url, reply.headers["Location"]) if reply.is_redirect else None


def _well_known(url: URL, name: str) -> str:
    return f"{url.origin()}/.well-known/{name}{url.raw_path.rstrip('/')}"


def _canonical(mcp_url: str) -> str:
    url = URL(mcp_url)
    return str(url.origin()) + ("" if url.raw_path_qs == "/" else url.raw_path_qs)


def _covers(resource: URL, url: URL) -> bool:
    inside = f"{url.raw_path}/".startswith(f"{resource.raw_path.rstrip('/')}/")
    return inside and str(resource.origin()) == str(url.origin())


def _checked_url(upstream: Upstream, text: str) -> URL:
    """Plain HTTP is accepted only from an upstream that an operator configured with it."""
    try:
        url = URL(_WEB_URL.validate_python(text))
    except ValueError:
        raise _unusable("its metadata names an address that cannot be used") from None
    if url.scheme != "https" and not upstream.origin.startswith("http://"):
        raise _unusable(f"its metadata names an address without https, {url}")
    return url


def _unusable(cause: str) -> NotSent:
    return NotSent(cause, transient=False)
