"""Outbound proxies, against tinyproxy."""

import os
import socket
import subprocess
from base64 import b64encode
from types import SimpleNamespace

import pytest
import requests
from yarl import URL

from connectors import egress, webhooks
from connectors.base import Answered, NotSent
from connectors.grpc import GrpcConnector
from connectors.grpc.connector import GrpcConfig
from connectors.http import blocking, proxies, tls
from connectors.http.access import Access
from connectors.http.specs import HttpConfig
from tests.connectors.test_grpc_connector import Shop, descriptor_set  # noqa: F401
from tests.harness import RESET, Installation, Reply, Upstream, eventually, free_port
from tests.harness.direct import call, run, tls_server
from tests.harness.mcp import ScriptedServer, tool
from tests.harness.requirements import require_program
from tests.harness.servers import certificate

PASSWORD = "proxy-pass_1"


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    """No test inherits a proxy, and only the proxy resolves names under .test."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo

    def without_test_names(host, *more, **options):
        if str(host).endswith(".test"):
            raise socket.gaierror
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", without_test_names)


@pytest.fixture
def proxy(tmp_path, upstream):
    """It wants a login, and passes every name under .test to `upstream`."""
    program, port, log = require_program("tinyproxy"), free_port(), tmp_path / "proxy.log"
    (tmp_path / "proxy.conf").write_text(
        f'Port {port}\nListen 127.0.0.1\nBasicAuth kim {PASSWORD}\nLogLevel Info\nLogFile "{log}"\n'
        f'Upstream http 127.0.0.1:{upstream.port} ".test"\n'
    )
    with subprocess.Popen([program, "-d", "-c", tmp_path / "proxy.conf"]) as process:
        try:
            eventually(lambda: log.exists() and "Accepting connections" in log.read_text())
            url = f"http://kim:{PASSWORD}@127.0.0.1:{port}"
            yield SimpleNamespace(url=url, open_url=f"127.0.0.1:{port}", log=log.read_text)
        finally:
            process.kill()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_call_goes_through_the_proxy(monkeypatch, proxy, upstream, variable):
    monkeypatch.setenv(variable, proxy.url.replace("_", "%5F"))
    assert call(upstream.url, "POST") == {"ok": True}
    [request] = upstream.requests
    assert ("tinyproxy" in request.headers["Via"], request.body) == (True, b"{}")
    assert "Proxy-Authorization" not in request.headers


def test_tls_goes_through_a_tunnel_and_is_still_verified(monkeypatch, proxy, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with tls_server(tmp_path) as (url, seen):
        with pytest.raises(NotSent, match="TLS certificate"):
            call(url)
        call(url, tls={"ca": certificate()[0]})
    assert [headers["Proxy-Authorization"] for headers in seen] == [None]
    assert proxy.log().count(f"CONNECT {url.removeprefix('https://')}") == 2


def test_tokens_webhooks_and_oauth_libraries_use_the_proxy(monkeypatch, proxy, upstream):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    upstream.reply(Reply(json={"access_token": "t"}))
    auth = {"type": "oauth2", "secret": "s", "client_id": "me", "token_url": "http://login.test/t"}
    call("http://stock.test", auth=auth)
    run(webhooks.post("http://chat.test/hook", headers={}, body=b""))
    with requests.Session() as session:
        blocking.checked(session)
        session.get("http://idp.test/keys")
    hosts = [request.headers["Host"].partition(".")[0] for request in upstream.requests]
    assert hosts == ["login", "stock", "chat", "idp"]


def test_grpc_goes_through_a_tunnel(monkeypatch, proxy, descriptor_set, settings):  # noqa: F811
    async def probe(url):
        connector = GrpcConnector(GrpcConfig(url=url, tls={"ca": certificate()[0]}), str)
        try:
            await connector.probe()
        finally:
            await connector.close()

    monkeypatch.setenv("ALL_PROXY", proxy.url)
    shop = Shop(descriptor_set)
    shop.server.start()
    try:
        run(probe(shop.url))
        run(probe(f"grpcs://localhost:{shop.tls_port}"))
        settings.REACH_EGRESS_ALLOW = ["*.example.com"]
        with pytest.raises(NotSent, match="REACH_EGRESS_ALLOW"):
            run(probe(shop.url))
    finally:
        shop.server.stop(0)
    assert proxy.log().count("): CONNECT ") == 2


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_write_that_the_proxy_wants_a_login_for_was_not_sent(monkeypatch, proxy, scheme):
    monkeypatch.setenv("ALL_PROXY", proxy.open_url)
    with pytest.raises(NotSent, match="proxy answered with status 407") as caught:
        call(f"{scheme}://stock.test", "POST")
    assert not caught.value.transient


def test_a_proxys_refusal_of_a_wrong_password_is_not_the_upstreams(monkeypatch, proxy, upstream):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace(PASSWORD, "wrong"))
    with pytest.raises(NotSent, match="proxy answered with status 40") as caught:
        call("http://stock.test", "POST")
    assert caught.value.status is None  # A 401 here would disconnect the caller's account.

    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    upstream.reply(Reply(401))
    with pytest.raises(Answered):
        call("http://stock.test", "POST")


def test_a_proxy_that_is_down_or_drops_the_tunnel_has_sent_nothing(monkeypatch, upstream):
    upstream.reply(RESET)
    for port in (free_port(), upstream.port):
        monkeypatch.setenv("HTTPS_PROXY", f"http://kim:{PASSWORD}@127.0.0.1:{port}")
        with pytest.raises(NotSent, match=r"through the outbound proxy$"):
            call("https://stock.test", "POST")


def test_an_error_without_a_tunnel_does_not_prove_that_nothing_was_sent(
    monkeypatch, proxy, upstream
):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    upstream.reply(Reply(502))
    with pytest.raises(Answered) as caught:
        call("http://stock.test", "POST")
    assert not caught.value.refused


def test_the_login_is_sent_as_written_and_is_a_secret(monkeypatch, upstream):
    monkeypatch.setenv("HTTP_PROXY", f"http://kim:p%40ss-密码@127.0.0.1:{upstream.port}")
    call("http://stock.test")
    pair = b64encode("kim:p@ss-密码".encode()).decode()
    assert upstream.requests[0].headers["Proxy-Authorization"] == f"Basic {pair}"
    assert {pair, "p@ss-密码"} <= set(Access(HttpConfig(base_url=upstream.url), str).secrets)


def test_netrc_is_never_read(monkeypatch, proxy, upstream, tmp_path):
    (tmp_path / "netrc").write_text("default login kim password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    call(upstream.url)
    assert "Authorization" not in upstream.requests[0].headers


def test_the_egress_check_judges_the_destination_and_not_the_proxy(
    monkeypatch, proxy, upstream, settings
):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    settings.REACH_EGRESS_ALLOW = ["stock.test", "10.0.0.0/8"]
    for refused in (upstream.url, "http://other.test"):
        with pytest.raises(NotSent, match="outside REACH_EGRESS_ALLOW"):
            call(refused)
    assert (call("http://stock.test"), len(upstream.requests)) == ({"ok": True}, 1)


def test_a_name_that_only_the_proxy_resolves_is_not_taken_to_be_public(settings):
    with pytest.raises(egress.EgressRefused, match="known only to the proxy"):
        egress.check("files.test", None, untrusted=True)
    with pytest.raises(egress.EgressRefused, match="metadata"):
        egress.check("metadata.google.internal.", None)
    settings.REACH_EGRESS_ALLOW = ["*", "files.test"]
    egress.check("files.test", None, untrusted=True)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "http://a.test", False),
        ("*", "http://a.test", True),
        ("b.test, A.test", "http://x.a.test", True),
        (".a.test", "http://a.test", True),
        ("*.a.test", "http://x.a.test", True),
        ("a.test", "http://xa.test", False),
        ("a.test:8080", "http://a.test:8080", True),
        ("a.test:8080", "http://a.test", False),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("fd00::/8", "http://[fd00::1]", True),
        ("10.0.0.0/8", "http://192.0.2.1", False),
        ("", "http://localhost:8000", True),
        ("", "http://[::1]", True),
    ],
)
def test_what_goes_round_a_proxy_on_another_machine(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxies.for_url(URL(url)) == (None if is_direct else URL("http://proxy.test:3128"))


@pytest.mark.parametrize("value", ["socks5://proxy.test", "http://kim:pa/ss@proxy.test"])
def test_a_proxy_that_cannot_be_used_is_named_but_not_quoted(monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    assert proxies.for_url(URL("https://a.test")) is None
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(NotSent, match=r"^HTTPS_PROXY is not the URL of an HTTP proxy$"):
        call("https://a.test")


@pytest.mark.parametrize("variable", tls.CA_VARIABLES)
def test_the_authorities_of_other_tools_are_trusted(monkeypatch, tmp_path, request, variable):
    (tmp_path / "ca.pem").write_text(certificate()[0])
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    tls.default_context.cache_clear()
    request.addfinalizer(tls.default_context.cache_clear)
    with tls_server(tmp_path) as (url, seen):
        call(url)
    assert len(seen) == 1


def test_an_mcp_server_is_imported_through_the_proxy(proxy):
    with Upstream() as upstream, Installation({"HTTP_PROXY": proxy.url}) as installation:
        server = ScriptedServer(upstream)
        server.tools = [tool("count_stock")]
        [manifest] = installation.reach_each(["import", "mcp", server.url, "--connector", "stock"])
    assert "stock.count_stock" in manifest
    assert all("tinyproxy" in request.headers["Via"] for request in upstream.requests)
