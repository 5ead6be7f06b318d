"""What a client says about itself, when it registers or in its client ID metadata document."""

import re
from datetime import timedelta
from typing import Annotated, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from django.conf import settings
from django.utils import timezone
from msgspec import Meta

from acl.sign_in import redirects
from acl.sign_in.models import Client
from api.oauth.forms import OAuthFailure

AUTH_METHODS = ("client_secret_basic", "client_secret_post", "none")
GRANT_TYPES = ("authorization_code", "refresh_token")
MAX_METADATA_BYTES = 16 * 1024
MAX_NAME_LENGTH = 100
# How long a document is cached if it does not say, and at most.
DEFAULT_CACHE_S = 300
MAX_CACHE_S = 24 * 3600


class ClientMetadata(msgspec.Struct, kw_only=True):
    """RFC 7591. Other fields are ignored."""

    redirect_uris: Annotated[list[str], Meta(min_length=1, max_length=20)]
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    grant_types: list[str] | None = None
    scope: Annotated[str, Meta(max_length=1000, pattern=r"^[ -~]*$")] | None = None

    def display_name(self) -> str:
        """The name without control characters, which could disguise it or the text around it."""
        printable = "".join(one if one.isprintable() else " " for one in self.client_name or "")
        name = " ".join(printable.split()) or redirects.host_of(self.redirect_uris[0])
        return name[:MAX_NAME_LENGTH]


class _Document(ClientMetadata, kw_only=True):
    client_id: str
    client_name: str
    client_secret: str | None = None
    token_endpoint_auth_methods_supported: list[str] = []


Metadata = TypeVar("Metadata", bound=ClientMetadata)


def parse(body: bytes, shape: type[Metadata]) -> Metadata:
    if len(body) > MAX_METADATA_BYTES:
        raise _invalid(f"it is larger than {MAX_METADATA_BYTES} bytes")
    try:
        metadata = msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError) as error:
        raise _invalid(error) from None
    if not all(map(redirects.is_acceptable, metadata.redirect_uris)):
        raise OAuthFailure(
            "invalid_redirect_uri",
            "A redirect URI must use https, http on loopback, or an app's own scheme such as "
            "com.example.app. It has no fragment and no credentials.",
        )
    if metadata.grant_types and "authorization_code" not in metadata.grant_types:
        raise _invalid("grant_types lacks authorization_code. An agent uses its key instead")
    if metadata.token_endpoint_auth_method not in (None, *AUTH_METHODS) and not (
        isinstance(metadata, _Document)
    ):
        raise _invalid(f"token_endpoint_auth_method is not one of {', '.join(AUTH_METHODS)}")
    return metadata


def find(client_id: str) -> Client | None:
    """The stored client. This never fetches a document."""
    return Client.objects.filter(pk=client_id).first() if client_id.isprintable() else None


def is_document_url(client_id: str) -> bool:
    return client_id.lower().startswith(("https:", "http:"))


def refresh_document(url: str) -> None:
    """Fetch and store a client's document, unless the stored copy is still fresh.

    A stranger chooses the URL, so call this only for a person who has logged in.
    """
    if not settings.REACH_CLIENT_DOCUMENTS:
        raise _invalid("this gateway does not fetch metadata documents, so register instead")
    if not _is_valid_document_url(url):
        raise _invalid("a client_id that is a URL needs https and a path, and has no fragment")
    if Client.objects.filter(pk=url, fresh_until__gt=timezone.now()).exists():
        return
    body, cache_control = _fetch(url)
    document = parse(body, _Document)
    if document.client_id != url:
        raise _invalid("its client_id is not the URL that it was fetched from")
    method, others = (
        document.token_endpoint_auth_method,
        document.token_endpoint_auth_methods_supported,
    )
    if document.client_secret or "none" not in (method or "none", *others):
        raise _invalid("a client with a metadata document must be public, with no secret")
    fields = {
        "name": document.display_name(),
        "redirect_uris": document.redirect_uris,
        "fresh_until": timezone.now() + timedelta(seconds=_cache_seconds(cache_control)),
    }
    Client.objects.update_or_create(id=url, defaults=fields)


def _is_valid_document_url(url: str) -> bool:
    if not (url.startswith("https://") and redirects.is_acceptable(url)):
        return False
    path = unquote(urlsplit(url).path)
    return path not in ("", "/") and {".", ".."}.isdisjoint(path.split("/"))


def _fetch(url: str) -> tuple[bytes, str]:
    """The document and its Cache-Control header."""
    import requests  # Only this needs it, so other processes start without it.

    from connectors.http.blocking import checked

    with requests.Session() as session:
        checked(session, untrusted=True)
        try:
            reply = session.get(url, headers={"Accept": "application/json"})
        except (requests.RequestException, ValueError) as error:
            raise _invalid(f"it could not be fetched, because {error}") from None
    if reply.status_code != 200:
        raise _invalid(f"its server answered with status {reply.status_code}")
    return reply.content, reply.headers.get("Cache-Control", "").lower()


def _cache_seconds(cache_control: str) -> int:
    if "no-store" in cache_control or "no-cache" in cache_control:
        return 0
    max_age = re.search(r"max-age=([0-9]{1,10})", cache_control)
    return min(int(max_age[1]), MAX_CACHE_S) if max_age else DEFAULT_CACHE_S


def _invalid(reason: object) -> OAuthFailure:
    return OAuthFailure("invalid_client_metadata", f"The client's metadata is refused: {reason}.")
