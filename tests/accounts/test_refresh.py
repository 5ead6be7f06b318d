"""Refreshing and revoking the tokens of connected accounts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from accounts.actors import PersonActor
from accounts.connected.actions import disconnect
from accounts.connected.refresh import refresh
from connectors.base import NotSent
from registry.actions import set_secret
from tests.harness import RESET, TESTER, Reply
from tests.harness.gitea import gitea
from tests.harness.oauth_upstream import CLIENT_SECRET, Connecting, OAuthUpstream, events


def configure(world, secret, **keys):
    connector = world.connector(**keys | {"auth": keys["auth"] | {"secret": world.name}})
    set_secret(world.name, secret, [connector], actor=TESTER)


def renew(account):
    return refresh(account.pk, account.tokens().access_token)


@pytest.fixture
def server(world):
    server = OAuthUpstream(world.upstream)
    configure(world, CLIENT_SECRET, auth=server.auth)
    return server


@pytest.fixture
def kim(world):
    world.read()
    return Connecting(world, world.member())


def test_many_connections_that_need_a_new_token_share_one_refresh(server, kim):
    account, server.token_delay = kim.connect(), 0.2

    def in_own_connection(_):
        try:
            return renew(account).tokens()
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as threads:
        (tokens,) = set(threads.map(in_own_connection, range(6)))

    assert tokens == kim.account.tokens() != account.tokens()
    assert len(server.forms("/token")) == 2
    assert renew(kim.account).tokens() != tokens


@pytest.mark.parametrize("successor", [None, ""])
def test_a_refresh_token_that_is_not_rotated_is_kept(server, kim, successor):
    account, server.token_keys = kim.connect(), {"refresh_token": successor, "expires_in": None}

    renewed = renew(account)

    assert renewed.tokens().refresh_token == account.tokens().refresh_token
    assert renewed.expires_at is None


OUTAGES = [
    RESET,
    Reply(503, {"error": "invalid_grant"}),
    Reply(429, body="Slow down"),
    Reply(400, {"error": "temporarily_unavailable"}),
    Reply(200, body="<html>"),
    Reply(200, {"access_token": "a\r\nb"}),
    Reply(200, {"expires_in": []}),
    Reply(400, {"error": {"code": 7}}),
    Reply(307, body="", headers={"Location": "/elsewhere"}),
]


def test_an_outage_keeps_the_account(server, kim):
    account = kim.connect()

    for server.instead["/token"] in OUTAGES:
        with pytest.raises(NotSent):
            renew(account)
    server.instead.clear()

    assert renew(account).tokens().access_token in server.access_tokens
    assert server.forms("/elsewhere") == []


def test_a_wrong_client_secret_keeps_the_account_until_it_is_corrected(world, server, kim):
    account, server.clients["reach"] = kim.connect(), "the-new-s3cret"

    with pytest.raises(NotSent, match="invalid_client"):
        renew(account)
    configure(world, "the-new-s3cret", auth=server.auth)

    assert renew(account).tokens() != account.tokens()


def test_a_grant_that_the_upstream_ended_removes_the_account(server, kim):
    account = kim.connect()
    server.refresh_tokens.clear()

    assert (renew(account), kim.account, renew(account)) == (None, None, None)
    assert events(kim.person.username)[-1] == "account.expire"


def test_a_refresh_token_never_goes_to_an_endpoint_that_was_configured_later(world, server, kim):
    account = kim.connect()
    configure(world, CLIENT_SECRET, auth=server.auth | {"token_url": f"{server.url}/other"})

    assert renew(account) is None
    assert (len(server.forms("/token")), server.forms("/other")) == (1, [])


def test_a_server_that_takes_the_secret_only_in_the_body_works(server, kim):
    server.takes_basic = False

    assert renew(kim.connect())
    assert ["client_secret" in form for form in server.forms("/token")] == [False, True, True]


def test_disconnecting_revokes_the_latest_tokens(server, kim):
    stale = kim.connect()
    latest = renew(stale).tokens()

    disconnect(stale, actor=PersonActor(kim.person))

    revoked = [form["token"] for form in server.forms("/revoke")]
    assert revoked == [latest.refresh_token, latest.access_token]


def test_disconnecting_works_while_the_upstream_is_down(server, kim):
    server.instead["/revoke"] = RESET

    disconnect(kim.connect(), actor=PersonActor(kim.person))

    assert kim.account is None


def test_gitea_is_connected_refreshed_and_dropped_when_its_grant_ends(world, kim):
    git = gitea()
    client_id, secret = git.application(f"{world.gateway.url}/me/connect/{world.name}/callback/")
    auth = {"authorize_url": git.authorize_url, "token_url": git.token_url, "scope": "read:user"}
    keys = {"base_url": git.api_url, "auth": {"type": "user_oauth", "client_id": client_id, **auth}}
    configure(world, secret, **keys)
    user, me = git.user(), world.read("me", endpoint="/user")

    def connect():
        kim.visit(git.grant(user, kim.press().headers["Location"])).raise_for_status()
        return kim.account

    first = connect()
    second = renew(first)
    assert world.call(me, key=world.token(user=kim.person.username))["data"]["login"] == user

    configure(world, "a-wrong-secret", **keys)
    with pytest.raises(NotSent):
        renew(second)
    configure(world, secret, **keys)

    # This puts back a refresh token that is spent, which Gitea refuses under a code of its own.
    first.save()
    assert renew(first) is None

    third = connect()
    git.revoke_grants(user)
    assert renew(third) is None
