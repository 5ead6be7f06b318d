"""The operator API, as commands call it: over HTTP, or in this process on a local installation."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from reach_project.cli import installation
from reach_project.cli.terminal import print_warnings
from runtime.errors import ConfigError
from runtime.formatting import printable

if TYPE_CHECKING:
    from runtime.actors import Actor

CONNECT_TIMEOUT_S = 10
# A large apply or replay sends nothing until it has ended.
READ_TIMEOUT_S = 1800
PAGE_SIZE = 1000


class Reply(NamedTuple):
    status: int
    headers: Any
    chunks: Iterable[bytes]


class ApiError(ConfigError):
    def __init__(self, status: int, body: dict[str, Any]) -> None:
        # A body that is too large is refused before the API, in the shape that agents get.
        message = body.get("message") or body["error"]["message"]
        super().__init__("\n".join(map(printable, message.split("\n"))))
        self.status, self.body = status, body


class Client:
    """A path is relative to /api/v1/. Use `segment` for a name in it."""

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        content = b"".join(self.stream(method, path, body, **query))
        return json.loads(content) if content else None

    def rows(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Every row of a list. Only the query of the link to the next page is used."""
        query["limit"] = PAGE_SIZE
        while query:
            page = self.call("GET", path, **query)
            yield from page["results"]
            query = dict(parse_qsl(urlsplit(page["next"] or "").query))

    def rows_if_allowed(self, path: str) -> list[dict[str, Any]] | None:
        """For a hint, which is left out if the person may not see this list."""
        try:
            return list(self.rows(path))
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    def stream(self, method: str, path: str, body: Any = None, **query: Any) -> Iterable[bytes]:
        given = {key: value for key, value in query.items() if value is not None}
        text = json.dumps(body, ensure_ascii=False, default=datetime.isoformat)
        content = b"" if body is None else text.encode()
        status, headers, chunks = self.send(method, path, urlencode(given, doseq=True), content)
        if status >= 300:
            raise ApiError(status, json.loads(b"".join(chunks)))
        print_warnings(json.loads(headers.get("Reach-Warnings", "[]")))
        return chunks

    def send(self, method: str, path: str, query: str, content: bytes) -> Reply:
        raise NotImplementedError


class LocalClient(Client):
    def __init__(self, actor: "Actor") -> None:
        self._actor = actor

    def send(self, method: str, path: str, query: str, content: bytes) -> Reply:
        from django.test import RequestFactory
        from django.urls import resolve

        factory = RequestFactory(SERVER_NAME="localhost")
        request: Any = factory.generic(method, f"/{path}?{query}", content, "application/json")
        request.local_actor = self._actor
        view, arguments, keywords = resolve(request.path_info, "api.operator.urls")
        response = view(request, *arguments, **keywords)
        if hasattr(response, "render"):
            response.render()
        return Reply(response.status_code, response.headers, response)


class RemoteClient(Client):
    """It sends each request once, on a new connection, and follows no redirect."""

    def __init__(self) -> None:
        self.url = os.environ.get("REACH_URL", "").strip().rstrip("/")
        self._token = os.environ["REACH_API_TOKEN"].strip()
        if not (self._token.isascii() and self._token.replace("_", "").isalnum()):
            raise ConfigError(
                "REACH_API_TOKEN is set, but holds no token. Make one on /me/ or with "
                "`reach token create`, or unset it to use the installation on this machine."
            )
        if not self.url.startswith(("http://", "https://")) or set("@?#") & set(self.url):
            raise ConfigError(
                "REACH_API_TOKEN is set, so set REACH_URL to the gateway's address, "
                "such as https://reach.example.com."
            )

    def require_person(self, username: str | None) -> None:
        """Refuse an option that names someone other than the token's person."""
        if username and (own := self.call("GET", "me/")["name"]) != username:
            raise ConfigError(f"The token acts as {own}, so it cannot act as {username}.")

    def send(self, method: str, path: str, query: str, content: bytes) -> Reply:
        import requests

        try:
            response = requests.request(
                method,
                f"{self.url}/api/v1/{path}",
                params=query,
                data=content,
                headers={"Content-Type": "application/json"},
                auth=self._authorize,  # Unlike a header, this is not replaced from ~/.netrc.
                allow_redirects=False,
                stream=True,
                timeout=(CONNECT_TIMEOUT_S, READ_TIMEOUT_S),
            )
        except requests.RequestException as error:
            raise self._no_answer(error, method) from None
        status, kind = response.status_code, response.headers.get("Content-Type", "")
        if response.is_redirect:
            raise ConfigError(
                f"{self.url} redirects to {printable(response.headers['Location'])}, and the token "
                "is not sent there. Set REACH_URL to the gateway's own address."
            )
        if "html" in kind or (status >= 300 and not _is_api_error(response)):
            raise ConfigError(
                f"{self.url} answered with status {status}, and not as the operator API does. "
                f"Check REACH_URL and the server's log.{_doubt(method) if status >= 500 else ''}"
            )
        return Reply(status, response.headers, self._read(response, method))

    def _authorize(self, request: Any) -> Any:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _read(self, response: Any, method: str) -> Iterator[bytes]:
        with response:
            try:
                yield from response.iter_content(64 * 1024)
            except OSError as error:
                raise self._no_answer(error, method) from None

    def _no_answer(self, error: BaseException, method: str) -> ConfigError:
        from urllib3.exceptions import MaxRetryError

        # Requests reports a failure to connect in this way, although it makes no retry.
        never_sent = isinstance(error.__context__, MaxRetryError)
        while error.__context__:
            error = error.__context__
        doubt = "" if never_sent else _doubt(method)
        return ConfigError(f"There is no complete answer from {self.url} ({error}).{doubt}")


def client() -> Client:
    if installation.is_remote():
        return RemoteClient()
    installation.connect()
    return LocalClient(installation.actor())


def segment(name: object) -> str:
    """A name as one part of a path."""
    if str(name) in ("", ".", "..") or "/" in str(name):
        raise ConfigError("That is not a name. Use letters, digits, '_', '-' and '.'.")
    return quote(str(name), safe="")


def _is_api_error(response: Any) -> bool:
    with suppress(ValueError):
        match response.json():
            case {"error": {"message": str()}} | {"error": {}, "message": str()}:
                return True
    return False


def _doubt(method: str) -> str:
    return "" if method == "GET" else " If this asked for a change, check whether it was made."
