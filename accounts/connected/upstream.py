"""What OAuth needs to know of a connector, and the gateway's own requests to its servers."""

from typing import Any, TypeVar

import msgspec
import requests

from connectors.base import NotSent
from connectors.http import blocking
from registry.catalogue import CompiledConnector
from registry.models import Connector, Secret

Document = TypeVar("Document")


class Upstream:
    """A connector whose `auth` has the type `user_oauth`. Use it from a thread."""

    def __init__(self, connector: Connector) -> None:
        self.connector, self.spec = connector, connector.spec()
        if (auth := self.spec.account_auth()) is None or auth.type != "user_oauth":
            raise NotSent("it does not use OAuth", transient=False)
        self.auth = auth
        self.origin = self.spec.origin()
        self.mcp_url: str = connector.settings["url"] if connector.type == "mcp" else ""

    def client_secret(self) -> str | None:
        """The secret of the client that an operator registered, if it has one."""
        if (credential := self.auth.client_secret) is None:
            return None
        secrets = Secret.objects.in_bulk(field_name="name")
        return CompiledConnector(self.connector, secrets)._reveal(credential, secrets)

    def prepare(self, session: requests.Session) -> None:
        blocking.checked(session)
        session.headers.update({"Accept": "application/json", "User-Agent": "agent-reach"})

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Send a request that has no credential. An outage raises `NotSent`."""
        with requests.Session() as session:
            self.prepare(session)
            try:
                reply = session.request(method, url, **options)
            except requests.RequestException as error:
                raise NotSent(str(error)) from None
        if reply.status_code == 429 or reply.status_code >= 500:
            raise NotSent(f"it answered with status {reply.status_code}")
        return reply


def read(reply: requests.Response, kind: type[Document]) -> Document | None:
    """The reply's JSON document, or None if it holds no document of this kind."""
    try:
        return msgspec.json.decode(reply.content, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
