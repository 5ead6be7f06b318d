"""Where the gateway may connect. No test here dials anything but its own server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from yarl import URL

from connectors import egress
from connectors.base import NotSent
from connectors.http import client
from connectors.http.access import Access
from connectors.http.specs import HttpConfig
from registry.models import Connector
from runtime.errors import ConfigError


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "100.100.100.200",
        "0.0.0.0",
    ],
)
def test_metadata_addresses_are_refused_even_when_allowed(settings, address):
    settings.REACH_EGRESS_ALLOW = ["0.0.0.0/0", "::/0", "innocent.example"]
    with pytest.raises(egress.EgressRefused):
        egress.check("innocent.example", address)


@pytest.mark.parametrize(
    ("host", "address", "allowed"),
    [
        ("API.example.com.", "203.0.113.1", True),
        ("a.corp.example", "203.0.113.1", True),
        ("other.example", "198.51.100.7", True),
        ("other.example", "203.0.113.1", False),
        ("api.example.com.evil.example", "203.0.113.1", False),
    ],
)
def test_an_allow_list_admits_its_hosts_and_networks_alone(settings, host, address, allowed):
    settings.REACH_EGRESS_ALLOW = ["api.example.com", "*.corp.example", "198.51.100.0/24"]
    try:
        egress.check(host, address)
    except egress.EgressRefused:
        assert not allowed
    else:
        assert allowed


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_client_judges_the_address_as_it_dials(settings, upstream, host):
    settings.REACH_EGRESS_ALLOW = ["api.example.com"]

    async def attempt():
        try:
            await client.session(host, for_writes=False).get(f"http://{host}:{upstream.port}")
        except aiohttp.ClientError as failure:
            return client.send_error(failure)
        finally:
            await client.close()

    with ThreadPoolExecutor() as thread:
        refusal = thread.submit(asyncio.run, attempt()).result()

    assert isinstance(refusal, NotSent)
    assert ("REACH_EGRESS_ALLOW" in str(refusal), upstream.requests) == (True, [])


def test_a_plug_ins_request_is_checked_under_the_host_that_it_goes_to(settings, upstream):
    settings.REACH_EGRESS_ALLOW = ["localhost"]
    access = Access(HttpConfig(base_url=f"http://localhost:{upstream.port}"), str)

    async def attempt():
        try:
            url = URL(f"http://127.0.0.1:{upstream.port}")
            (await access.open("GET", url, {}, is_write=False, seconds=5)).release()
        except aiohttp.ClientError as failure:
            return client.send_error(failure)
        finally:
            await client.close()

    with ThreadPoolExecutor() as thread:
        refusal = thread.submit(asyncio.run, attempt()).result()

    assert ("REACH_EGRESS_ALLOW" in str(refusal), upstream.requests) == (True, [])


@pytest.mark.parametrize(
    "url", ["http://169.254.169.254/", "file:///etc", "http://me:pw@example.com", "example.com"]
)
def test_a_base_url_that_can_never_be_right_is_refused_when_saved(url):
    with pytest.raises(ConfigError):
        Connector.parse({"name": "any", "base_url": url})
