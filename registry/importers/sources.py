"""Contacting an upstream, or reading its OpenAPI description, to discover its operations."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import aiohttp
from django.conf import settings
from yarl import URL

from connectors.base import (
    Answered,
    BaseConnector,
    Credential,
    Discovery,
    NotSent,
    SendError,
    connector_class,
)
from connectors.egress import WebUrl
from connectors.http import HttpConnector, client, redirects, replies
from connectors.http.access import Access
from connectors.http.specs import HttpConfig
from connectors.redaction import Redactor
from registry.catalogue import CompiledConnector, read_variable
from registry.importers.loosening import Warn
from registry.models import Connector
from runtime.errors import ConfigError
from runtime.specs import Spec
from runtime.translation import gettext as _

Result = TypeVar("Result")
Sender = BaseConnector[Any, Any]

# The type of connector that each kind of import is for.
KINDS = {"openapi": "http", "mcp": "mcp", "grpc": "grpc", "a2a": "a2a"}
TIMEOUT_S = 90


class Unauthorized(ConfigError):
    """The upstream answered with status 401."""


class _Location(Spec):
    source: WebUrl


def unusable(cause: str, status: int | None = None) -> ConfigError:
    kind = Unauthorized if status == 401 else ConfigError
    return kind(_("The upstream cannot be used: %(cause)s.") % {"cause": cause})


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def address_key(kind: str) -> str:
    """The key that holds the address of a connector of this type."""
    return "url" if "url" in connector_class(kind).config_type.model_fields else "base_url"


def can_import(kind: str) -> bool:
    return kind == "http" or connector_class(kind).discover is not BaseConnector.discover


def sender_of(connector: CompiledConnector) -> Sender:
    if connector.sender is None:
        raise ConfigError(
            _("The connector is not set up: %(error)s.") % {"error": connector.setup_error}
        )
    return connector.sender


def unsaved_sender(entry: dict[str, Any], secrets: Mapping[str, str] | None = None) -> Sender:
    """A sender for a connector that is not stored yet. It has `secrets`, and no stored ones."""
    spec = Connector.parse(entry)

    def reveal(credential: Credential) -> str:
        return (secrets or {}).get(credential.secret or "") or _from_environment(credential)

    try:
        return connector_class(spec.type)(spec, reveal)
    except NotSent as error:
        raise ConfigError(_("The connector is not set up: %(error)s.") % {"error": error}) from None


async def probe(sender: Sender) -> None:
    await _run_with_timeout(sender.probe(), Redactor(sender.secrets))


async def discover_and_close(sender: Sender) -> Discovery:
    redact = Redactor(sender.secrets)
    try:
        return redact_discovery(await _run_with_timeout(sender.discover(), redact), redact)
    finally:
        await sender.close()


def redact_discovery(found: Discovery, redact: Redactor) -> Discovery:
    return Discovery(**{part: redact.result(value) for part, value in vars(found).items()})


async def download(source: str, sender: Sender | None) -> bytes:
    """Fetch a description. Only a URL under the connector's base URL gets its credentials."""
    url = URL(_Location.parse({"source": source}).source)
    if isinstance(sender, HttpConnector) and _is_under(url, URL(sender.config.base_url)):
        access = sender.access
    else:
        access = Access(HttpConfig(base_url=str(url.origin())), _from_environment)
    return await _run_with_timeout(_fetch(url, access), Redactor(access.secrets))


def read_openapi(
    document: bytes,
    source: str,
    base_url: str | None,
    known: dict[str, Any],
    read: Callable[[str], bytes] | Mapping[str, bytes] | None,
    warn: Warn,
) -> Discovery:
    """Discover a description's operations. `known` holds the connector's keys so far."""
    from registry.importers import openapi

    base_url = base_url or known.get("base_url")
    return openapi.discover(
        document, source=source, base_url=base_url, known=known, read=read, warn=warn
    )


def _is_under(url: URL, base: URL) -> bool:
    inside = url.path.startswith(f"{base.path.rstrip('/')}/") and ".." not in url.path
    return inside and url.origin() == base.origin()


async def _fetch(url: URL, access: Access) -> bytes:
    async def send(method: str, url: URL, _: object) -> aiohttp.ClientResponse:
        return await access.open(method, url, {}, is_write=False, seconds=TIMEOUT_S)

    try:
        async with AsyncExitStack() as resources:
            response = await redirects.follow(send, "GET", url, None, access, resources)
            if response.status != 200:
                raise Answered(response.status, "")
            return await replies.read_up_to(response, settings.REACH_MAX_MANIFEST_BYTES)
    except aiohttp.ClientError as error:
        raise client.send_error(error) from None


async def _run_with_timeout(step: Awaitable[Result], redact: Redactor) -> Result:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await step
    except TimeoutError:
        raise unusable(
            _("it did not answer within %(seconds)s s") % {"seconds": TIMEOUT_S}
        ) from None
    except SendError as error:
        body = redact(error.body)[:300] if isinstance(error, Answered) else ""
        raise unusable(redact(str(error)) + (f" ({body})" if body else ""), error.status) from None


def _from_environment(credential: Credential) -> str:
    if not credential.key_env:
        raise NotSent(f"the secret {credential.secret} can be entered only once it exists")
    return read_variable(credential.key_env)
