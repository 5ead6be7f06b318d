"""A real Gitea, as an upstream and as an identity provider. `gitea()` gives this process's one.

Its URL names `localhost`, and the gateway's names `127.0.0.1`, so a browser keeps their cookies
apart. Nothing is cleaned up between tests, and every helper makes up a unique name.
"""

import getpass
import re
import secrets
import signal
import subprocess
from contextlib import suppress
from html import unescape

import httpx

from tests.harness.requirements import PATH, require_program
from tests.harness.servers import Listening, ready

ADMIN = "root_admin"
PASSWORD = "gitea-pa55-word"
SETTINGS = """
RUN_USER = {user}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 10000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1000$50
[oauth2]
JWT_SIGNING_ALGORITHM = ES256
INVALIDATE_REFRESH_TOKENS = true
[service]
DISABLE_REGISTRATION = true
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
"""


def gitea():
    return ready(Gitea)


def _unique(prefix):
    return f"{prefix}{secrets.token_hex(4)}"


def _inputs(html):
    """The values of a page's hidden fields."""
    found = re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', html)
    return {name: unescape(value) for name, value in found}


class Gitea(Listening):
    """A refresh token works once. The issuer has no slash at its end, so it equals `url`."""

    name = "gitea"
    stop_signal = signal.SIGKILL

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://localhost:{self.port}"
        self.api_url = f"{self.url}/api/v1"
        self.authorize_url = f"{self.url}/login/oauth/authorize"
        self.token_url = f"{self.url}/login/oauth/access_token"
        self._http = self._client()

    def _client(self):
        # It is plain HTTP, and loading certificates is slow.
        return httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=30)

    def launch(self, lock):
        settings = self.home / "app.ini"
        command = [require_program("gitea"), "--config", settings]
        env = {"PATH": PATH, "HOME": str(self.home), "GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "1"}
        if not settings.exists():
            values = {"user": getpass.getuser(), "home": self.home, "port": self.port}
            settings.write_text(SETTINGS.format(url=self.url, **values))
            admin = f"--username={ADMIN} --password={PASSWORD} --email={ADMIN}@example.com --admin"
            for step in "migrate", f"admin user create {admin} --must-change-password=false":
                done = subprocess.run(command + step.split(), env=env, capture_output=True)
                assert done.returncode == 0, done.stdout + done.stderr
        return self.run(*command, "web", env=env, cwd=self.home)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get("/api/healthz").is_success
        return False

    def api(self, method, path, user=ADMIN, **body):
        """Call Gitea's API as this user, and return the reply's JSON."""
        reply = self._http.request(
            method, f"/api/v1{path}", auth=(user, PASSWORD), json=body or None
        )
        self._http.cookies.clear()
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def user(self, name=None, email=None):
        """Create a user whose password is PASSWORD, and return the username."""
        name = name or _unique("user")
        account = {"username": name, "email": email or f"{name}@example.com", "password": PASSWORD}
        self.api("POST", "/admin/users", must_change_password=False, **account)
        return name

    def edit_user(self, name, **changes):
        """For example, `prohibit_login=True` or `active=False`."""
        self.api("PATCH", f"/admin/users/{name}", login_name=name, source_id=0, **changes)

    def organisation(self):
        return self.api("POST", "/orgs", username=_unique("org"))["username"]

    def team(self, organisation, name, *members):
        """Return the team's id. The `groups` claim lists `ORGANISATION` and `ORGANISATION:NAME`."""
        units = {"repo.code": "write", "repo.issues": "write"}
        path, rights = f"/orgs/{organisation}/teams", {"permission": "write", "units_map": units}
        team = self.api("POST", path, name=name, includes_all_repositories=True, **rights)["id"]
        for member in members:
            self.api("PUT", f"/teams/{team}/members/{member}")
        return team

    def leave_team(self, team, member):
        self.api("DELETE", f"/teams/{team}/members/{member}")

    def repository(self, owner, private=False):
        """Create a repository of a user or an organisation, and return its name."""
        path = f"/admin/users/{owner}/repos"
        return self.api("POST", path, name=_unique("repo"), private=private)["name"]

    def issue(self, owner, repository, title="An issue"):
        """Return the new issue's number."""
        return self.api("POST", f"/repos/{owner}/{repository}/issues", title=title)["number"]

    def comments(self, owner, repository, issue):
        """Each comment's author and text, oldest first."""
        listed = self.api("GET", f"/repos/{owner}/{repository}/issues/{issue}/comments")
        return [(comment["user"]["login"], comment["body"]) for comment in listed]

    def token(self, user, *scopes):
        """A personal access token."""
        body = {"name": _unique("token"), "scopes": scopes or ["all"]}
        return self.api("POST", f"/users/{user}/tokens", user, **body)["sha1"]

    def application(self, *redirect_uris, confidential=True):
        """Register an OAuth application, and return its client id and secret."""
        body = {"redirect_uris": redirect_uris, "confidential_client": confidential}
        made = self.api("POST", "/user/applications/oauth2", name=_unique("app"), **body)
        return made["client_id"], made["client_secret"]

    def session(self, user):
        """An HTTP client that is logged in to Gitea's pages. The caller closes it."""
        http = self._client()
        form = _inputs(http.get("/user/login").text) | {"user_name": user, "password": PASSWORD}
        assert http.post("/user/login", data=form).is_redirect, f"{user} could not log in"
        return http

    def grant(self, user, authorization_url, granted=True):
        """Log in and answer the consent page over HTTP. Return where Gitea then redirects to."""
        http = self.session(user)
        try:
            reply = http.get(authorization_url)
            if not reply.is_redirect:  # Gitea asks only the first time.
                form = _inputs(reply.text) | {"granted": str(granted).lower()}
                reply = http.post("/login/oauth/grant", data=form)
        finally:
            http.close()
        assert reply.is_redirect, reply.text
        return reply.headers["Location"]

    def revoke_grants(self, user):
        """End every application's access, as the user would in Gitea's settings."""
        http = self.session(user)
        try:
            page = http.get("/user/settings/applications").text
            for path in re.findall(r'data-url="([^"]+/revoke/\d+)"', page):
                assert not http.post(path, data={"_csrf": _inputs(page)["_csrf"]}).is_error
        finally:
            http.close()

    def log_in_on(self, page, user):
        """Fill in the login form, which this Playwright page shows or is about to."""
        page.locator("#user_name").fill(user)
        page.locator("#password").fill(PASSWORD)
        page.get_by_role("button", name="Sign In").click()

    def grant_on(self, page):
        """Accept the consent page, which this Playwright page shows or is about to."""
        page.locator("#authorize-app").click()
