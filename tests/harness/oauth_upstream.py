"""An upstream whose authorization server a test can alter, and a person at the Connect page."""

import secrets
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl

import httpx
from yarl import URL

from accounts.connected.models import ConnectedAccount
from audit.models import Event
from tests.harness.console import Visitor, session_of
from tests.harness.mcp import ScriptedServer
from tests.harness.upstream import Reply

CLIENT_SECRET = "the-client-s3cret"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"
SERVER_METADATA = "/.well-known/oauth-authorization-server"


class OAuthUpstream:
    """It gives its consent at once, and each code and refresh token works once."""

    def __init__(self, upstream):
        self.upstream, self.url = upstream, upstream.url
        self.mcp = ScriptedServer(upstream)
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "revocation_endpoint": f"{self.url}/revoke",
            "code_challenge_methods_supported": ["S256"],
        }
        self.resource = {"resource": self.mcp.url, "authorization_servers": [self.url]}
        self.documents = {SERVER_METADATA: self.metadata, RESOURCE_METADATA: self.resource}
        self.challenge = "Bearer"
        self.clients = {"reach": CLIENT_SECRET}
        self.codes, self.access_tokens, self.refresh_tokens = {}, set(), set()
        # Keys that are added to each reply with tokens, and replies to give in place of some paths.
        self.token_keys, self.instead = {}, {}
        self.takes_basic, self.token_delay = True, 0
        upstream.reply(self.answer)

    @property
    def auth(self):
        """The `auth` of a connector with a client that an operator registered."""
        endpoints = {"authorize_url": f"{self.url}/authorize", "token_url": f"{self.url}/token"}
        return {"type": "user_oauth", "client_id": "reach", **endpoints}

    def forms(self, path):
        sent = (one for one in self.upstream.requests if one.path == path)
        return [dict(parse_qsl(one.body.decode())) for one in sent]

    def answer(self, request):
        if request.path in self.instead:
            return self.instead[request.path]
        if "/.well-known/" in request.path:
            found = self.documents.get(request.path)
            return Reply(json=found) if found else Reply(404)
        if request.path in ("/authorize", "/token", "/register", "/revoke"):
            return getattr(self, f"_{request.path[1:]}")(request)
        if request.headers.get("Authorization", "")[7:] not in self.access_tokens:
            return Reply(401, headers={"WWW-Authenticate": self.challenge})
        return self.mcp.answer(request) if request.path == "/mcp" else Reply()

    def _register(self, request):
        client_id, secret = secrets.token_hex(4), secrets.token_hex(16)
        self.clients[client_id] = secret
        return Reply(201, request.json | {"client_id": client_id, "client_secret": secret})

    def _authorize(self, request):
        self.codes[code := secrets.token_hex(8)] = request.query
        back = URL(request.query["redirect_uri"]) % {"code": code, "state": request.query["state"]}
        return Reply(302, headers={"Location": str(back)})

    def _token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        client_id, secret = form.get("client_id"), form.get("client_secret")
        if self.takes_basic and (basic := request.headers.get("Authorization")):
            client_id, secret = b64decode(basic[6:]).decode().split(":")
        if self.clients.get(client_id, "unknown") != secret:
            return Reply(401, {"error": "invalid_client"})
        if form["grant_type"] == "refresh_token":
            is_good = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
        else:
            asked = self.codes.pop(form["code"], {})
            proof = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            is_good = asked.get("code_challenge") == proof.decode()
            is_good = is_good and asked["redirect_uri"] == form["redirect_uri"]
        if not is_good:
            return Reply(400, {"error": "invalid_grant"})
        self.access_tokens.add(access := secrets.token_hex(16))
        self.refresh_tokens.add(refresh := secrets.token_hex(16))
        tokens = {"access_token": access, "refresh_token": refresh, "expires_in": 3600}
        return Reply(json=tokens | self.token_keys, delay=self.token_delay)

    def _revoke(self, request):
        token = dict(parse_qsl(request.body.decode()))["token"]
        self.access_tokens.discard(token)
        self.refresh_tokens.discard(token)
        return Reply()


class Connecting(Visitor):
    """A person's browser. Its methods stop at each redirect that leaves the gateway."""

    def __init__(self, world, person):
        super().__init__(world.gateway)
        self.world, self.person = world, person
        self.http.cookies.set("sessionid", session_of(person))
        self.http.cookies.set("csrftoken", secrets.token_hex(16), domain=self.http.base_url.host)

    def link(self, **query):
        query = {"agent": self.world.name, "user": self.person.username} | query
        page = URL(f"{self.world.gateway.url}/me/connect/{self.world.name}/")
        return str(page % {key: value for key, value in query.items() if value is not None})

    def press(self, link=None, **fields):
        fields["csrfmiddlewaretoken"] = self.http.cookies["csrftoken"]
        return self.http.post(link or self.link(), data=fields, follow_redirects=False)

    def consent(self, link=None):
        """Press Connect and agree at the upstream. Return the callback's address, unvisited."""
        pressed = self.press(link)
        assert pressed.is_redirect, pressed.text
        agreed = httpx.get(pressed.headers["Location"], trust_env=False, verify=False)
        return URL(agreed.headers["Location"])

    def visit(self, url):
        return self.http.get(str(url))

    def connect(self, link=None):
        done = self.visit(self.consent(link))
        assert done.status_code == 200, done.text
        return self.account

    @property
    def account(self):
        return accounts(self.world).filter(person=self.person).first()


def accounts(world):
    return ConnectedAccount.objects.filter(connector__name=world.name)


def events(subject):
    """The actions that the audit log holds about this person, apart from their logins."""
    logged = Event.objects.filter(subject=subject).exclude(action__startswith="login.")
    return list(logged.order_by("id").values_list("action", flat=True))
