"""Connecting a client by OAuth: by hand, and with the official Python and TypeScript clients.

`browse` is a function that opens an authorization URL as a person would, and returns the URL that
the browser is sent back to. `Person.allow` is one, and a test with a real browser passes its own.
"""

import asyncio
import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import httpx
import httpx2
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from runtime import redis
from tests.harness.console import Form, session_of
from tests.harness.requirements import require, require_program

CALLBACK = "http://127.0.0.1:33418/callback"


def query_of(url):
    return dict(httpx.URL(url).params)


def reset_registration_limit():
    """All tests of the shared installation register from one address."""
    redis.blocking_client().delete("reach:limit:registration:127.0.0.1")


class Person:
    """A person at the consent page, over HTTP. Give a user, or the id of a browser session."""

    def __init__(self, user=None, session=None):
        cookies = {"sessionid": session or session_of(user)}
        self.http = httpx.Client(cookies=cookies, trust_env=False, verify=False, timeout=30)

    def open(self, url, **options):
        return self.http.get(url, **options)

    def decide(self, url, decision, **changes):
        page = self.open(url)
        assert page.status_code == 200, (page.headers.get("Location"), page.text)
        return self.http.post(url, data=Form(page.text).values | {"decision": decision} | changes)

    def allow(self, url, **changes):
        return self.decide(url, "allow", **changes).headers["Location"]


class ManualClient:
    """A client that sends each request by hand. Unless it is given an id, it registers."""

    def __init__(self, gateway, client_id=None, **metadata):
        self.gateway, self.verifier = gateway, secrets.token_urlsafe(48)
        metadata = {
            "client_name": "Test client",
            "redirect_uris": [CALLBACK],
            "token_endpoint_auth_method": "none",
        } | metadata
        self.redirect_uri, self.id, self.secret = metadata["redirect_uris"][0], client_id, None
        if client_id is None:
            self.registered = gateway.http.post("/oauth/register", json=metadata).json()
            self.id, self.secret = (
                self.registered["client_id"],
                self.registered.get("client_secret"),
            )

    def authorization_url(self, **changes):
        """A parameter that is None is left out."""
        query = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": self.redirect_uri,
            "state": "the state",
            "code_challenge": create_s256_code_challenge(self.verifier),
            "code_challenge_method": "S256",
            "resource": f"{self.gateway.url}/mcp",
        } | changes
        return str(httpx.URL(f"{self.gateway.url}/oauth/authorize", params=_given(query)))

    def code(self, person, **changes):
        return query_of(person.allow(self.authorization_url(**changes)))["code"]

    def exchange(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        return self.post("token", **{"grant_type": "authorization_code"} | form | changes)

    def connect(self, person, **changes):
        """The first tokens of a new connection."""
        return self.exchange(self.code(person, **changes)).raise_for_status().json()

    def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.post("token", **form | changes)

    def post(self, endpoint, auth=None, url=None, **form):
        form = {"client_id": self.id, "client_secret": self.secret} | form
        url = f"{url or self.gateway.url}/oauth/{endpoint}"
        return self.gateway.http.post(url, data=_given(form), auth=auth)


def _given(values):
    return {name: value for name, value in values.items() if value is not None}


class PythonClient:
    """The official Python client. It keeps its registration and tokens between calls."""

    def __init__(self, url, browse, document_url=None, **metadata):
        self.url, self.browse, self.document_url = url, browse, document_url
        self.metadata = {"client_name": "Python client", "redirect_uris": [CALLBACK]} | metadata
        self.tokens = self.registration = None

    def call(self, name, arguments=None):
        """The tool's result as JSON."""
        return self.use(lambda client: client.call_tool(name, arguments or {})).model_dump(
            mode="json", by_alias=True, exclude_none=True
        )

    def use(self, action, **options):
        """What the async function `action` gives when it is handed the connected client."""
        # Playwright has a loop in this thread and works only here, so the client runs in another.
        self._to_open, self._returned = SimpleQueue(), SimpleQueue()
        with ThreadPoolExecutor() as thread:
            running = thread.submit(asyncio.run, self._run(action, options))
            running.add_done_callback(lambda _: self._to_open.put(None))
            while url := self._to_open.get():
                returned = ""
                try:
                    returned = self.browse(url)
                finally:
                    self._returned.put(returned)
            return running.result()

    def spoil_access_token(self):
        """Make the next call get a 401, as it would once the token has expired."""
        self.tokens.access_token = "expired"

    async def _run(self, action, options):
        async def open_browser(url):
            self._to_open.put(url)

        async def callback():
            return AuthorizationCodeResult(**query_of(await asyncio.to_thread(self._returned.get)))

        metadata = OAuthClientMetadata(**self.metadata)
        auth = OAuthClientProvider(
            self.url, metadata, self, open_browser, callback, client_metadata_url=self.document_url
        )
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            return await action(client)

    # The client's TokenStorage.
    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.registration

    async def set_client_info(self, client_info):
        self.registration = client_info


class TypeScriptClient:
    """The official TypeScript client, with the same methods. Each call runs a new process."""

    def __init__(self, url, browse, document_url=None, **metadata):
        require_program("node")
        modules = Path(require_program("conformance")).parents[1]
        require((modules / "@modelcontextprotocol/client").exists(), "@modelcontextprotocol/client")
        metadata = {"client_name": "TypeScript client", "redirect_uris": [CALLBACK]} | metadata
        self.browse, self.saved = browse, {}
        self.options = {"modules": str(modules), "url": url, "metadata": metadata}
        self.options |= {"documentUrl": document_url} if document_url else {}

    def call(self, name, arguments=None):
        job = self.options | {"saved": self.saved, "name": name, "arguments": arguments or {}}
        with running("node", Path(__file__).with_name("oauth_client.mjs"), json.dumps(job)) as node:
            while "open" in (said := json.loads(node.stdout.readline())):
                print(self.browse(said["open"]), file=node.stdin, flush=True)
        self.saved = said["saved"]
        return said["result"]

    def spoil_access_token(self):
        self.saved["tokens"]["access_token"] = "expired"


@contextmanager
def running(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
