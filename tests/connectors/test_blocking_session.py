"""The `requests` session for OAuth libraries. No test here dials anything but its own server."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from authlib.integrations.requests_client import OAuth2Session

from connectors import egress
from connectors.base import NotSent, PerhapsSent
from connectors.http import blocking
from tests.harness import HANG, RESET, Reply


def in_a_thread(work):
    with ThreadPoolExecutor() as thread:  # Playwright may have a loop running in this one
        return thread.submit(work).result()


def get(url, **options):
    with requests.Session() as session:
        blocking.checked(session, **options)
        return in_a_thread(lambda: session.get(url))


def failure(url, **options):
    with pytest.raises(requests.ConnectionError) as raised:
        get(url, **options)
    return raised.value.__cause__


def test_authlib_gets_a_token_through_it(upstream):
    upstream.reply(Reply(json={"access_token": "é", "token_type": "Bearer"}))
    session = OAuth2Session("id", "secret", scope="a b")
    blocking.checked(session)

    url = f"{upstream.url}/to%2Fken?a=%20"
    token = in_a_thread(lambda: session.fetch_token(url, grant_type="client_credentials"))

    [sent] = upstream.requests
    assert (token["access_token"], sent.path, sent.query_string) == ("é", "/to%2Fken", "a=%20")
    assert sent.body == b"grant_type=client_credentials&scope=a+b"
    assert sent.headers["Authorization"] == "Basic aWQ6c2VjcmV0"


def test_an_error_status_and_a_compressed_body_arrive(upstream):
    upstream.reply(
        Reply(400, body=gzip.compress(b'{"a": 1}'), headers={"Content-Encoding": "gzip"})
    )
    reply = get(upstream.url)
    assert (reply.status_code, reply.json()) == (400, {"a": 1})


def test_it_follows_no_redirect(upstream):
    upstream.reply(Reply(302, headers={"Location": "/moved"}))
    assert get(f"{upstream.url}/here").headers["location"] == "/moved"
    assert [request.path for request in upstream.requests] == ["/here"]


def test_it_sends_nothing_outside_the_egress_list(upstream, settings):
    settings.REACH_EGRESS_ALLOW = ["api.example.com"]
    assert (type(failure(upstream.url)), upstream.requests) == (NotSent, [])


LARGE = Reply(
    body=gzip.compress(bytes(blocking.MAX_REPLY_BYTES + 1)), headers={"Content-Encoding": "gzip"}
)


@pytest.mark.parametrize("reply", [HANG, RESET, LARGE], ids=["slow", "reset", "large"])
def test_a_failed_request_is_sent_once(upstream, monkeypatch, reply):
    monkeypatch.setattr(blocking, "TIMEOUT_S", 0.5)
    upstream.reply(reply)
    assert (type(failure(upstream.url)), len(upstream.requests)) == (PerhapsSent, 1)


def test_a_strangers_url_reaches_loopback_only_if_the_list_names_it(upstream, settings):
    assert ("private" in str(failure(upstream.url, untrusted=True)), upstream.requests) == (
        True,
        [],
    )
    settings.REACH_EGRESS_ALLOW = ["127.0.0.0/8"]
    assert get(upstream.url, untrusted=True).status_code == 200


PRIVATE = """
    127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 224.0.0.1 240.0.0.1 ::1 fd12::1 fec0::1
    ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_the_check_refuses_a_strangers_private_address_unless_it_is_named(settings, address):
    for entries in [], ["*"], ["0.0.0.0/0", "::/0"]:
        settings.REACH_EGRESS_ALLOW = entries
        egress.check("app.corp.example", address)
        egress.check("app.example", "93.184.216.34", untrusted=True)
        with pytest.raises(egress.EgressRefused, match="private"):
            egress.check("app.corp.example", address, untrusted=True)
    settings.REACH_EGRESS_ALLOW = ["*.corp.example"]
    egress.check("app.corp.example", address, untrusted=True)
