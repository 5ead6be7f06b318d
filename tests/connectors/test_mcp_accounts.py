"""MCP servers that are called with each person's own token."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from connectors.http import client
from registry.importers import sources
from search.models import CapabilityHealth
from tests.connectors.test_mcp_connector import CHILD
from tests.harness import Reply, eventually
from tests.harness.accounts import bearers, give_account
from tests.harness.mcp import ScriptedServer, connect, offer, reply_to, text
from tests.harness.world import error

PASTED = {"type": "user_token"}


@pytest.fixture
def people(world):
    world.open_to_people()
    return [(person, world.sign_in(person)) for person in (world.member(), world.member())]


@pytest.mark.parametrize("share_session", [False, True])
def test_a_session_serves_only_the_account_that_opened_it(world, people, share_session):
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url, auth=PASTED, share_session=share_session)
    name, tokens = offer(world, effect="read"), []
    for person, key in people * 2:  # Connecting again may give another upstream user's token.
        tokens += [give_account(world, person)] * 2
        world.call(name, key=key), world.call(name, key=key)
    sessions = [call.headers["Mcp-Session-Id"] for call in server.calls]
    assert bearers(server.calls) == tokens
    assert len(set(sessions)) == len(set(zip(sessions, tokens, strict=True))) == 4


def test_each_person_makes_their_own_stateless_handshake(world, people):
    def answer(request):
        is_hello = request.json["method"] == "server/discover"
        result = {"supportedVersions": ["2026-07-28"]} if is_hello else text("pong")
        return Reply(json=reply_to(request, result=result))

    world.upstream.reply(answer)
    connect(world, url=world.upstream.url, auth=PASTED)
    kims, lees = (give_account(world, person) for person, _ in people)
    name = offer(world, effect="read")
    assert [world.call(name, key=key)["data"] for _, key in people * 2] == ["pong"] * 4
    assert bearers(world.sent) == [kims, kims, lees, lees, kims, lees]


@pytest.mark.parametrize(
    ("status", "code"),
    [(401, "CONNECT_REQUIRED"), (403, "UPSTREAM_ERROR"), (429, "UPSTREAM_ERROR")],
)
def test_one_persons_refused_handshake_changes_nothing_for_the_others(world, people, status, code):
    (kim, kims_key), (lee, lees_key) = people
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url, auth=PASTED, breaker={"failures": 1})
    refused, name, other = give_account(world, kim), offer(world), offer(world, "other")
    give_account(world, lee)
    world.upstream.reply(
        lambda request: Reply(status) if bearers([request]) == [refused] else server.answer(request)
    )
    assert error(world.call(name, key=kims_key)) == code
    assert world.call(other, key=lees_key)["code"] == 0
    eventually(CapabilityHealth.objects.filter(capability=other).exists)
    assert not CapabilityHealth.objects.filter(capability=name).exists()


def test_each_token_gets_a_process_of_its_own(world, people):
    connect(world, command=CHILD, user_token_env="TOKEN", share_session=True)
    (kim, kims_key), (lee, lees_key) = people
    name = offer(world, "facts", effect="read")
    assert error(world.call(name, key=kims_key)) == "CONNECT_REQUIRED"
    give_account(world, kim), give_account(world, lee)

    def process(key):
        facts = world.call(name, key=key)["data"]
        assert facts["env"]["TOKEN"] == "[secret]"  # Only the caller's own token is redacted.
        return facts["pid"]

    kims, lees = process(kims_key), process(lees_key)
    assert process(kims_key) == kims != lees
    give_account(world, kim)
    assert process(kims_key) not in (kims, lees)
    eventually(lambda: not Path(f"/proc/{kims}").exists())
    assert process(lees_key) == lees


def test_a_process_that_dies_of_one_token_opens_no_breaker_and_logs_no_token(world, people):
    script = "import os, sys; sys.exit('Bad token ' + os.environ['TOKEN'])"
    command = [sys.executable, "-Sc", script]
    connect(world, command=command, user_token_env="TOKEN", breaker={"failures": 1})
    (kim, key), name = people[0], offer(world, retry={"max_attempts": 1})
    token = give_account(world, kim)
    assert [error(world.call(name, key=key)) for _ in range(2)] == ["UPSTREAM_ERROR"] * 2
    eventually(lambda: "Bad token [secret]" in world.gateway.log())
    assert token not in world.gateway.log()


def test_a_server_is_listed_with_a_given_token_which_its_connector_does_not_keep(world):
    server = ScriptedServer(world.upstream)
    sender = sources.unsaved_sender({"name": "c", "type": "mcp", "url": server.url, "auth": PASTED})

    async def discover(one):
        try:
            return await sources.discover_and_close(one)
        finally:
            await client.close()

    for one, token in (sender.with_token("given-token"), "given-token"), (sender, ""):
        world.sent.clear()
        with ThreadPoolExecutor() as thread:
            assert list(thread.submit(asyncio.run, discover(one)).result().capabilities) == ["ping"]
        assert set(bearers(world.sent)) == {token}
