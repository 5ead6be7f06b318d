"""Cookies that an HTTP upstream sets."""

import asyncio
import time

import pytest

from connectors.base import Outbound
from connectors.files import Files
from connectors.http import HttpConnector, client, cookie_store, cookies
from connectors.http.operations import HttpOperation
from connectors.http.specs import HttpConfig
from runtime import keyring, redis
from tests.harness import Reply, Upstream
from tests.harness.accounts import give_account
from tests.harness.event_loop import in_event_loop
from tests.harness.world import error

LOGIN = "k7Hq2LmZp9XwR4tVb8"


def setting(line, status=200, **more):
    return Reply(status, headers={"Set-Cookie": line, **more})


def sent(world):
    return [request.headers.get("Cookie") for request in world.sent]


def test_a_cookie_returns_only_within_its_owners_session(world):
    name, other = world.read(), world.other_key()
    world.upstream.reply(setting("node=b"), Reply())
    world.call(name), world.call(name)
    world.call(name, key=other)
    world.call(name, key=world.token(user="kim"))
    world.call(name, metadata={"session_id": "another"})
    assert sent(world) == [None, "node=b", None, None, None]


def test_the_worker_and_the_web_process_share_a_sessions_cookies(world):
    name, write = world.read(), world.write(sensitive=True)
    world.upstream.reply(setting("a=1"), setting("b=2"), Reply())
    world.call(name)
    waiting = world.call(write)
    world.decide(waiting)
    world.follow(waiting)
    world.call(name)
    assert [set((one or "").split("; ")) for one in sent(world)[1:]] == [{"a=1"}, {"a=1", "b=2"}]


def test_a_cookie_stays_with_its_origin_and_its_account(world):
    with Upstream() as other:
        world.connector(
            auth={"type": "user_token", "shared": True}, profiles={"p": {"base_url": other.url}}
        )
        give_account(world, None)
        name = world.read()
        world.upstream.reply(setting("a=1"), Reply())
        world.call(name), world.call(name), world.call(world.read("other", profile="p"))
        give_account(world, None)
        world.call(name)
    assert (sent(world), other.requests[0].headers.get("Cookie")) == ([None, "a=1", None], None)


def test_paths_deletion_and_expiry_are_honoured(world):
    name, inner = world.read(), world.read("inner", endpoint="/in/a")
    lines = [
        "a=1; Path=/in",
        'b="x y"; Path=/; Max-Age=60',
        "b=; Max-Age=0",
        "c=3/+==; Max-Age=1",
        "d=; Secure",
    ]
    world.upstream.reply(*map(setting, lines), Reply())
    for one in (name, inner, name, name, name):
        world.call(one)
    time.sleep(1)
    world.call(name)
    assert sent(world) == [None, "a=1", 'b="x y"', None, "c=3/+==", None]


def test_a_cookie_is_taken_from_a_redirect_and_from_an_error(world):
    world.connector(headers={"Cookie": "a=fixed"})
    world.upstream.reply(
        setting("a=1", status=302, Location="/next"), setting("b=2", status=403), Reply()
    )
    name = world.read()
    assert error(world.call(name)) == "UPSTREAM_ERROR"
    world.call(name)
    assert sent(world) == ["a=fixed", "a=fixed", "a=fixed; b=2"]


def test_a_logins_cookie_is_redacted_and_encrypted(world):
    name, link = world.read(), {"Link": f"</next;s={LOGIN}>"}
    world.upstream.reply(
        Reply(json={"you": LOGIN}, headers={"Set-Cookie": f"s={LOGIN}", **link}),
        Reply(json="en", headers={"Set-Cookie": "lang=en"}),
        Reply(400, json=f"bad {LOGIN}"),
        Reply(
            body=f"a,{LOGIN}",
            headers={"Content-Type": "text/csv", "Content-Disposition": "attachment"},
        ),
        Reply(
            body=f"data: {LOGIN[:9]}\n\ndata: {LOGIN[9:]}\n\n",
            headers={"Content-Type": "text/event-stream"},
        ),
    )
    first, second, failed, file = (world.call(name) for _ in range(4))
    accept = {"Accept": "text/event-stream"}
    streamed = world.request("POST", "/reach", headers=accept, json={"reach_name": name}).text
    assert (first["data"], second["data"]) == ({"you": "[secret]"}, "en")
    assert LOGIN not in f"{first}{failed}"
    assert file["data"]["size"] == len("a,[secret]")
    assert ("[secret]" in streamed, LOGIN[:9] in streamed) == (True, False)
    store = redis.blocking_client()
    values = [
        v for key in store.scan_iter("reach:cookies:*", _type="hash") for v in store.hvals(key)
    ]
    assert LOGIN.encode() not in b"".join(values)
    assert any(LOGIN.encode() in keyring.current().decrypt(value.decode()) for value in values)


def test_cookies_can_be_turned_off(world):
    world.connector(cookies=False)
    world.upstream.reply(setting("a=1"))
    name = world.read()
    world.call(name), world.call(name)
    assert sent(world) == [None, None]


@pytest.fixture
def send(world):
    """Calls the upstream from the test's own process."""
    keyring.current()
    connector, row = HttpConnector(HttpConfig(base_url=world.upstream.url), str), world.connector()

    async def send(session=""):
        outbound = Outbound("id", {}, False, 5, Files(), session=session, connector=row.pk)
        try:
            return await connector.send(HttpOperation(endpoint="/"), outbound)
        finally:
            await client.close()

    return send


@in_event_loop
async def test_redis_is_asked_only_once_an_upstream_sets_cookies(world, send, monkeypatch):
    trips, run = [], cookie_store._run
    monkeypatch.setattr(cookie_store, "_run", lambda commands: trips.append(1) or run(commands))
    await send(), await send()
    assert trips == []
    world.upstream.reply(setting("a=1"))
    await send()
    trips.clear()
    await send()
    assert (len(trips), sent(world)[-1]) == (1, "a=1")


@in_event_loop
async def test_a_jar_and_an_owners_sessions_are_bounded(world, send, monkeypatch):
    monkeypatch.setattr(cookies, "MAX_COOKIES", 2)
    monkeypatch.setattr(cookie_store, "MAX_SESSIONS", 2)
    lines = ["a=1", "b=2", "c=3", f"big={'x' * 5000}", "a=1"]
    world.upstream.reply(*map(setting, lines))
    for session in ("one",) * 5 + ("two", "three", "one"):
        await send(session)
    assert (sent(world)[4].count("="), "c=3" in sent(world)[4], sent(world)[-1]) == (2, True, None)


@in_event_loop
async def test_an_expired_cookie_leaves_the_store(world, send):
    async def stored():
        keys = redis.client().scan_iter("reach:cookies:*", _type="hash")
        return sum([await redis.client().hlen(key) async for key in keys])

    before = await stored()
    world.upstream.reply(setting("a=1; Max-Age=1"), setting("b=2"))
    await send()
    await asyncio.sleep(1)
    await send()
    assert await stored() == before + 1


@in_event_loop
async def test_a_call_succeeds_without_redis(world, send, settings, tmp_path):
    settings.REDIS_URL = f"unix://{tmp_path}/absent"
    world.upstream.reply(setting("a=1"))
    assert [await send(), await send()] == [{"ok": True}] * 2
