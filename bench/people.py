"""People who have signed in and connected their own upstream accounts.

They are made in a separate process, because Django can be set up on only one installation.
"""

import itertools
import secrets
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from bench.installation import Installation
from bench.load import FailedRun, Target
from bench.product import Product

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from acl.models import Agent
    from acl.signing import Signer

AGENT, READ, CONNECTOR, GROUP = "assistant", "stock.own", "stock_own", "staff"
# Each person is in one of these too.
TEAMS = [f"team{number}" for number in range(20)]
SIGN_INS_A_SECOND = 5
REDIRECT_URI = "http://127.0.0.1/callback"


def target(ours: Product, upstream: str, count: int) -> Target:
    """A read that this many people make in turn, each with their own upstream token."""
    urls = {"authorize_url": f"{upstream}/authorize", "token_url": f"{upstream}/token"}
    ours.declare(READ, upstream, auth={"type": "user_oauth", "client_id": "reach", **urls})
    agent = {"name": AGENT, "roles": ["employee"], "sign_in": {"groups": [GROUP]}}
    rules = [
        {"name": "teams", "role": "employee", "groups": TEAMS, "allow": "stock.*"},
        {"name": "no_guests", "role": "employee", "groups": ["guests"], "deny": "stock.*"},
    ]
    ours.apply({"agents": [agent], "acl": {"rules": rules}})
    read = ours.target(READ)
    tokens = create(ours.installation, count)
    return replace(read, call=replace(read.call, tokens=tokens))


def create(installation: Installation, count: int) -> Path:
    """Give each person a client and an account. Return a file with each one's access token."""
    tokens = installation.scratch / "tokens"
    with tokens.open("w") as lines:
        command = [sys.executable, "-m", __name__, str(count)]
        subprocess.run(command, env=installation.env, stdout=lines, check=True)
    return tokens


@contextmanager
def signing_in(installation: Installation) -> Iterator[None]:
    """Meanwhile, one person after another connects a client and renews both kinds of token."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, env=installation.env, stdin=pipe, stdout=pipe) as process:
        assert process.stdout
        process.stdout.readline()
        yield
        process.communicate()
    if process.returncode:
        raise FailedRun("The process that signs people in failed; its output above says why.")


def _create(count: int) -> None:
    from django.contrib.auth.models import Group, User
    from django.db import transaction

    from acl.models import Agent
    from acl.signing import Signer

    signer, agent = Signer.load(), Agent.objects.get(name=AGENT)
    everyone, *teams = (Group.objects.create(name=name) for name in (GROUP, *TEAMS))
    for number in range(count):
        with transaction.atomic():
            person = User.objects.create(username=f"person{number}", is_staff=True)
            person.groups.add(everyone, teams[number % len(teams)])
            _connect_account(person)
            print(connect_client(signer, person, agent))


def connect_client(signer: "Signer", person: "User", agent: "Agent") -> str:
    """Return the new client's access token. It needs Django to be set up."""
    from acl.sign_in.models import ClientConnection
    from acl.sign_in.tokens import access_token

    client = ClientConnection.objects.create(
        id=secrets.token_hex(8), person=person, agent=agent, client_id="bench"
    )
    return access_token(signer, client)


def _connect_account(person: "User") -> None:
    from accounts.actors import PersonActor
    from accounts.connected.actions import connect
    from accounts.connected.models import Tokens
    from registry.models import Connector

    tokens = Tokens(secrets.token_urlsafe(), secrets.token_urlsafe())
    connector, end = Connector.objects.get(name=CONNECTOR), datetime.now(UTC) + timedelta(days=1)
    connect(connector, tokens, expires_at=end, actor=PersonActor(person))


def _sign_in_until_input_ends() -> None:
    from authlib.oauth2.rfc7636 import create_s256_code_challenge
    from django.conf import settings
    from django.contrib.auth.models import User

    from accounts.actors import PersonActor
    from acl.policy import Policy
    from acl.sign_in.actions import allow_client
    from acl.sign_in.models import Client

    http = httpx.Client(base_url=settings.REACH_PUBLIC_URL, trust_env=False, timeout=60)
    metadata = {"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"}
    registered = http.post("/oauth/register", json=metadata).raise_for_status().json()
    client, agent = Client.objects.get(pk=registered["client_id"]), Policy().agents[AGENT]

    def refresh_token(**form: str) -> str:
        reply = http.post("/oauth/token", data=form | {"client_id": client.id})
        return str(reply.raise_for_status().json()["refresh_token"])

    began = time.monotonic()
    for done, person in enumerate(itertools.cycle(User.objects.filter(groups__name=GROUP)), 1):
        code, verifier = secrets.token_urlsafe(), secrets.token_urlsafe()
        allow_client(
            client,
            agent,
            code=code,
            code_challenge=create_s256_code_challenge(verifier),
            redirect_uri=REDIRECT_URI,
            scopes=(),
            actor=PersonActor(person),
        )
        exchange = {"code": code, "code_verifier": verifier, "redirect_uri": REDIRECT_URI}
        first = refresh_token(grant_type="authorization_code", **exchange)
        refresh_token(grant_type="refresh_token", refresh_token=first)
        _connect_account(person)
        if done == 1:
            print("started", flush=True)
            began = time.monotonic()
        pause = max(0, began + done / SIGN_INS_A_SECOND - time.monotonic())
        if select.select([sys.stdin], [], [], pause)[0]:
            return


if __name__ == "__main__":
    from reach_project import database

    database.check()
    if sys.argv[1:]:
        _create(int(sys.argv[1]))
    else:
        _sign_in_until_input_ends()
