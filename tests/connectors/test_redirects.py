"""Redirects to another origin, and a write that is answered with 303."""

import pytest

from audit.models import CallRecord
from connectors import egress
from connectors.base import NotSent, PerhapsSent
from registry.actions import set_secret
from tests.harness import TESTER, Reply, Upstream
from tests.harness.accounts import give_account
from tests.harness.direct import call, tls_server
from tests.harness.servers import certificate
from tests.harness.world import error

KEY = "key-0123456789abcdef"
ONCE = {"max_attempts": 1}


def redirect(location, status=302, **headers):
    return Reply(status, headers={"Location": location, **headers})


@pytest.fixture
def store():
    with Upstream() as server:
        server.reply(Reply(body="Two lamps.", headers={"Content-Type": "text/plain"}))
        yield server


def test_a_download_is_fetched_as_signed_and_with_nothing_of_the_connectors(world, store):
    connector = world.connector(
        auth={"type": "api_key", "query": "key", "secret": world.name},
        extra_auth=[{"type": "bearer", "secret": world.name}],
        headers={"X-Tenant": "7"},
    )
    set_secret(world.name, KEY, [connector], actor=TESTER)
    signed = "sig=a%2Fb%3D%7E&at=1%3A2"
    location = f"{store.url}/r%7E4.txt?key={KEY}&{signed}"
    world.upstream.reply(redirect(location, **{"Set-Cookie": "node=a"}))

    reply = world.call(world.read(headers={"X-Own": "1"}))

    [request] = store.requests
    assert (reply["data"], request.path, request.query_string) == (
        "Two lamps.",
        "/r%7E4.txt",
        signed,
    )
    assert set(request.headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding"}
    logged = CallRecord.objects.filter(agent_name=world.name).values()
    assert "sig=" not in f"{reply}{list(logged)}{world.gateway.log()}"


def test_a_file_stores_refusal_neither_shows_the_link_nor_ends_the_account(world, store):
    world.connector(auth={"type": "user_token", "shared": True})
    token, name = give_account(world, None), world.read(retry=ONCE)
    store.reply(lambda request: Reply(401, json=request.query_string))
    world.upstream.reply(redirect(f"{store.url}/r?sig=abc&t={token}"), Reply())
    reply = world.call(name)
    assert (error(reply), "sig=" in str(reply)) == ("UPSTREAM_ERROR", False)
    assert (store.requests[0].query_string, world.call(name)["code"]) == ("sig=abc", 0)


def test_a_redirect_back_to_the_upstream_carries_no_credential(upstream, store):
    upstream.reply(redirect(store.url), Reply())
    store.reply(redirect(f"{upstream.url}/admin"))
    call(upstream.url, auth={"type": "bearer", "secret": "s"})
    assert ["Authorization" in request.headers for request in upstream.requests] == [True, False]


@pytest.mark.parametrize(
    ("location", "said"),
    [
        ("{store}/again", "too many times"),
        ("{store}/login?next=%2Fa%3Fkey%3Dvalue-of-s", "credential in the address"),
        ("ftp://127.0.0.1/a", "not a web address"),
        ("http://127.0.0.1:port/a", "not a web address"),
    ],
)
def test_some_redirects_are_not_followed(upstream, store, location, said):
    upstream.reply(redirect(location.format(store=store.url)))
    store.reply(redirect("/again"))
    with pytest.raises(PerhapsSent, match=said):
        call(upstream.url, auth={"type": "bearer", "secret": "s"})
    assert len(store.requests) == (5 if "again" in location else 0)


def test_no_redirect_goes_from_https_to_http(store, tmp_path):
    with (
        tls_server(tmp_path, 302, Location=store.url) as (url, _),
        pytest.raises(PerhapsSent, match="from https to http"),
    ):
        call(url, tls={"ca": certificate()[0]})
    assert store.requests == []


def test_a_public_upstream_cannot_redirect_to_a_private_address(monkeypatch, upstream, store):
    # The upstream's own address is the first that is judged, and only it counts as public.
    verdicts = iter([True])
    monkeypatch.setattr(egress, "is_public", lambda _: next(verdicts, False))
    upstream.reply(redirect(store.url))
    with pytest.raises(NotSent, match="its address is private"):
        call(upstream.url)
    assert store.requests == []


def test_a_reads_body_never_goes_to_another_origin(world, store):
    name = world.write(effect="read", retry=ONCE)
    world.upstream.reply(redirect(store.url, 307), redirect(store.url, 303))
    assert error(world.call(name, {"q": 1})) == "UPSTREAM_ERROR"
    assert world.call(name, {"q": 1})["data"] == "Two lamps."
    assert [(request.method, request.body) for request in store.requests] == [("GET", b"")]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_write_answered_with_303_has_succeeded(world, method):
    world.upstream.reply(redirect("/orders/7", 303))
    reply = world.call(world.write(method=method))
    assert (reply["code"], reply["headers"], len(world.sent)) == (0, {"location": "/orders/7"}, 1)
