"""Identity providers for tests: the real oidc-provider, and a stand-in that a test scripts."""

import json
import secrets
import signal
import time
from base64 import urlsafe_b64encode
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from django.utils import timezone

from accounts.providers.actions import set_client_secret
from accounts.providers.models import Identity, IdentityProvider
from registry.actions import save_entry
from tests.harness import TESTER, Reply, Upstream
from tests.harness.polling import eventually
from tests.harness.requirements import require, require_program
from tests.harness.servers import Listening

CLIENT_ID, SECRET = "reach", "client-s3cret+/=&"


def declare(name, issuer, secret=SECRET, **keys):
    entry = {"name": name, "issuer": issuer, "client_id": CLIENT_ID} | keys
    provider = save_entry(IdentityProvider, entry, actor=TESTER, manifest="").target
    if secret:
        set_client_secret(provider, secret, actor=TESTER)
    return provider


def age(person, **period):
    """Make it this long since the provider last confirmed the person."""
    then = timezone.now() - timedelta(**period)
    Identity.objects.filter(person=person).update(confirmed_at=then, asked_at=None)
    return then


def wait_for_check(person):
    then = age(person, minutes=50)
    eventually(lambda: not Identity.objects.filter(person=person, confirmed_at=then).exists())


class OidcProvider(Listening):
    name = "oidc-provider"
    stop_signal = signal.SIGKILL

    def __init__(self, folder, redirect_uri):
        super().__init__(folder)
        self.url, self.accounts_file = f"http://localhost:{self.port}", folder / "accounts.json"
        self.client = {
            "client_id": CLIENT_ID,
            "client_secret": SECRET,
            "redirect_uris": [redirect_uri],
        }

    def set_accounts(self, **claims_by_subject):
        self.accounts_file.write_text(json.dumps(claims_by_subject))

    def launch(self, lock):
        # The package has no program, so it is found beside another that has.
        modules = Path(require_program("mcp-server-everything")).parents[1]
        require((modules / "oidc-provider").is_dir(), "oidc-provider")
        script = Path(__file__).with_name("oidc_provider.mjs")
        arguments = modules, self.port, self.accounts_file, json.dumps(self.client)
        return self.run(require_program("node"), script, *arguments)


class StandIn(Upstream):
    """It logs in whoever `subject` names, and each refresh token works once."""

    def __init__(self):
        super().__init__()
        self.subject, self.accounts = "", {}
        self.key = self.published_key = ec.generate_private_key(ec.SECP256R1())
        # A reply in place of the usual one, by path.
        self.faults = {}
        # These are merged into its discovery document and its ID tokens.
        self.metadata, self.id_claims = {}, {}
        self.gives_refresh_tokens, self.token_delay = True, 0
        self.grants = {}
        self.reply(self._respond)

    def sent_to(self, path):
        return [request for request in self.requests if request.path == path]

    def _respond(self, request):
        handlers = {
            "/.well-known/openid-configuration": self._discovery,
            "/authorize": self._authorize,
            "/token": self._token,
            "/keys": self._keys,
            "/userinfo": self._userinfo,
        }
        return self.faults.get(request.path) or handlers[request.path](request)

    def _discovery(self, request):
        document = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/userinfo",
            "jwks_uri": f"{self.url}/keys",
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
        }
        return Reply(json=document | self.metadata)

    def _grant(self, **grant):
        self.grants[token := secrets.token_hex(16)] = grant
        return token

    def _authorize(self, request):
        asked = request.query
        code = self._grant(sub=self.subject, nonce=asked["nonce"], pkce=asked["code_challenge"])
        answer = urlencode({"code": code, "state": asked["state"]})
        return Reply(302, headers={"Location": f"{asked['redirect_uri']}?{answer}"})

    def _token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if (form["client_id"], form["client_secret"]) != (CLIENT_ID, SECRET):
            return Reply(401, {"error": "invalid_client"})
        grant = self.grants.pop(form.get("code") or form["refresh_token"], {})
        digest = sha256(form.get("code_verifier", "").encode()).digest()
        pkce = urlsafe_b64encode(digest).decode().rstrip("=")
        if grant.get("sub") not in self.accounts or grant.pop("pkce", pkce) != pkce:
            return Reply(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 60} | grant
        tokens = {
            "access_token": self._grant(sub=grant["sub"]),
            "id_token": jwt.encode(claims | self.id_claims, self.key, "ES256", {"kid": "k"}),
        }
        if self.gives_refresh_tokens:
            tokens["refresh_token"] = self._grant(sub=grant["sub"])
        return Reply(json=tokens, delay=self.token_delay)

    def _keys(self, request):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.published_key.public_key(), as_dict=True)
        return Reply(json={"keys": [key | {"kid": "k"}]})

    def _userinfo(self, request):
        subject = self.grants[request.headers["Authorization"].removeprefix("Bearer ")]["sub"]
        return Reply(json={"sub": subject} | self.accounts[subject])
