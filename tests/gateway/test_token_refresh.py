"""Calls whose account has a token that expires, or that the upstream rejects."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from accounts.connected.models import UpstreamClient
from gateway.execution.token_refresh import THREADS_PER_CONNECTOR
from tests.harness import Reply, Upstream, eventually
from tests.harness.accounts import bearers, give_account, new_token
from tests.harness.mcp import ScriptedServer, connect, offer
from tests.harness.world import World, error


class Issuer:
    """A token endpoint, and the world's connector that uses it."""

    def __init__(self, world, server):
        self.world, self.server, self.issued, self.expires_in = world, server, [], 3600
        self.auth = {
            "type": "user_oauth",
            "authorize_url": f"{server.url}/authorize",
            "token_url": f"{server.url}/token",
            "client_id": "reach",
        }
        self.connector = world.connector(auth=self.auth)
        world.open_to_people()
        server.reply(self.issue)

    def issue(self, request):
        self.issued.append(token := new_token())
        tokens = {"access_token": token, "refresh_token": new_token(), "token_type": "Bearer"}
        return Reply(json=tokens | {"expires_in": self.expires_in}, delay=0.1)

    def person(self, expires_in=3600, refresh_token="first-refresh-token"):
        """The key of a new person's client, and their first token."""
        client = UpstreamClient.objects.create(
            connector=self.connector,
            origin=self.connector.spec().origin(),
            token_url=self.auth["token_url"],
            source=UpstreamClient.Source.CONFIGURED,
            client_id="reach",
            auth_method="none",
        )
        person = self.world.member()
        token = give_account(self.world, person, refresh_token, expires_in, client=client)
        return self.world.sign_in(person), token


@pytest.fixture
def issuer(world):
    with Upstream() as server:
        yield Issuer(world, server)


def rejecting(token, otherwise=lambda request: Reply()):
    return lambda request: Reply(401) if bearers([request]) == [token] else otherwise(request)


@pytest.mark.parametrize("expires_in", [-10, 30])
def test_concurrent_calls_share_one_refresh_before_they_are_sent(world, issuer, expires_in):
    (key, old), name = issuer.person(expires_in), world.read()
    world.upstream.reply(lambda request: Reply(json=[old, *issuer.issued]))
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda _: world.call(name, key=key), range(10)))
    assert bearers(world.sent) == issuer.issued * 10
    assert [reply["data"] for reply in replies] == [["[secret]"] * 2] * 10


def test_a_short_lived_token_is_not_refreshed_for_every_call(world, issuer):
    issuer.expires_in = 30
    (key, _), name = issuer.person(-10), world.read()
    for _ in range(3):
        world.call(name, key=key)
    assert bearers(world.sent) == issuer.issued * 3


def test_a_token_that_cannot_be_refreshed_is_used_until_it_expires(world, issuer):
    name = world.read()
    assert world.call(name, key=issuer.person(30, refresh_token=None)[0])["code"] == 0
    expired, _ = issuer.person(-1, refresh_token=None)
    assert error(world.call(name, key=expired)) == "CONNECT_REQUIRED"
    assert len(world.sent) == 1


def test_after_a_401_a_read_is_sent_again_with_a_new_token(world, issuer):
    key, old = issuer.person()
    world.upstream.reply(rejecting(old))
    assert world.call(world.read(), key=key)["code"] == 0
    assert bearers(world.sent) == [old, *issuer.issued]


def test_after_a_401_a_write_is_not_sent_again_but_the_next_one_works(world, issuer):
    (key, old), name = issuer.person(), world.write()
    world.upstream.reply(rejecting(old))
    failed = world.call(name, key=key)
    assert (error(failed), failed["error"]["retryable"]) == ("UPSTREAM_ERROR", True)
    assert bearers(world.sent) == [old]
    assert world.call(name, key=key)["code"] == 0
    assert bearers(world.sent) == [old, *issuer.issued]


def test_a_call_refreshes_only_once(world, issuer):
    world.upstream.reply(Reply(401))
    assert error(world.call(world.read(), key=issuer.person()[0])) == "UPSTREAM_ERROR"
    assert (len(world.sent), len(issuer.issued)) == (2, 1)


@pytest.mark.parametrize(("expires_in", "sent"), [(-10, 0), (3600, 1)])
def test_a_refused_refresh_asks_to_connect_again(world, issuer, expires_in, sent):
    issuer.server.reply(Reply(400, {"error": "invalid_grant"}))
    world.upstream.reply(Reply(401))
    assert error(world.call(world.write(), key=issuer.person(expires_in)[0])) == "CONNECT_REQUIRED"
    assert len(world.sent) == sent


def test_in_an_outage_a_token_is_used_until_it_expires_and_no_account_is_lost(world, issuer):
    (working, old), (expired, _), name = issuer.person(30), issuer.person(-10), world.read()
    issuer.server.reply(Reply(503))
    assert [world.call(name, key=working)["code"] for _ in range(3)] == [0] * 3
    assert len(issuer.server.requests) == 1
    refused = world.call(name, key=expired)
    assert (error(refused), refused["error"]["retryable"]) == ("UNAVAILABLE", True)
    issuer.server.reply(issuer.issue)
    assert world.call(name, key=expired)["code"] == 0
    assert bearers(world.sent) == [old] * 3 + issuer.issued


def test_an_approved_call_waits_out_an_outage(world, issuer):
    key, _ = issuer.person(-10)
    issuer.server.reply(Reply(503), issuer.issue)
    world.decide(waiting := world.call(world.write(sensitive=True), key=key))
    assert world.follow(waiting, key=key)["code"] == 0
    assert bearers(world.sent) == issuer.issued


def test_a_slow_token_endpoint_delays_nobody_else(world, issuer, gateway):
    issuer.connector = world.connector(auth=issuer.auth, max_concurrency=2)
    issuer.server.reply(Reply(503, delay=2))
    stuck = [issuer.person(-10)[0] for _ in range(THREADS_PER_CONNECTOR + 1)]
    with ExitStack() as stack:
        other = World(gateway, stack.enter_context(Upstream()))
        expired, _ = Issuer(other, stack.enter_context(Upstream())).person(-10)
        (fresh, _), name, other_name = issuer.person(), world.read(), other.read()
        pool = stack.enter_context(ThreadPoolExecutor(len(stuck)))
        waiting = [pool.submit(world.call, name, key=key) for key in stuck]
        eventually(lambda: len(issuer.server.requests) >= THREADS_PER_CONNECTOR)
        assert world.call(name, key=fresh)["code"] == 0
        assert other.call(other_name, key=expired)["code"] == 0
        assert not any(one.done() for one in waiting)
        issuer.server.reply(Reply(503))


def test_an_mcp_session_outlives_a_refresh_and_a_rejected_handshake_causes_one(world, issuer):
    server = ScriptedServer(world.upstream)
    issuer.connector = connect(world, url=server.url, auth=issuer.auth)
    (key, old), write, read = issuer.person(), offer(world), offer(world, "look", effect="read")
    world.upstream.reply(rejecting(old, server.answer))
    assert world.call(write, key=key)["code"] == 0
    world.upstream.reply(rejecting(issuer.issued[0], server.answer))
    assert world.call(read, key=key)["code"] == 0
    assert bearers(server.calls) == issuer.issued
    assert len(server.sessions) == 1
