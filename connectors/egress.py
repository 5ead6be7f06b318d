"""The egress check, which decides where the gateway may connect."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated

from django.conf import settings
from pydantic import AfterValidator
from yarl import URL

from runtime.translation import gettext as _

Address = IPv4Address | IPv6Address

_ALWAYS_REFUSED = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # reaches this host under another name
        "::/128",
        "169.254.0.0/16",  # link-local, and most clouds' metadata service
        "fe80::/10",
        "fd00:ec2::/32",  # AWS
        "fd20:ce::254/128",  # Google Cloud
        "fd00:c1::a9fe:a9fe/128",  # Oracle Cloud
        "192.0.0.192/32",
        "100.100.100.200/32",  # Alibaba Cloud
        "168.63.129.16/32",  # Azure
    )
]
_METADATA_NAMES = ("metadata.google.internal", "metadata.goog", "instance-data.ec2.internal")
_RESOLVE_S = 1
_NAT64 = IPv6Network("64:ff9b::/96")


class EgressRefused(OSError):
    pass


def check(host: str, dialled: str | None, *, untrusted: bool = False) -> None:
    """Check the IP address just before connecting, so that no DNS answer can bypass the check.

    An `untrusted` host is one that a stranger chose. It must have a public address, unless
    `REACH_EGRESS_ALLOW` names it. `dialled` is None for a name that only a proxy can resolve.
    """
    address = _unwrapped(ip_address(dialled)) if dialled else None
    if _always_refused(dialled or host):
        raise EgressRefused("link-local and cloud metadata addresses are never called")
    entries = tuple(settings.REACH_EGRESS_ALLOW)
    if entries and not _is_listed(host, address, entries):
        raise EgressRefused("its address is outside REACH_EGRESS_ALLOW")
    if untrusted and not (dialled and is_public(dialled)):
        # An entry that allows every address does not name this one.
        named = tuple(entry for entry in entries if entry != "*" and not entry.endswith("/0"))
        if not _is_listed(host, address, named):
            kind = "private" if dialled else "known only to the proxy"
            raise EgressRefused(f"its address is {kind}, and REACH_EGRESS_ALLOW does not name it")


async def resolve_for_proxy(host: str) -> Sequence[str | None]:
    """The addresses to `check` before a proxy is asked for `host`. The proxy may choose any."""
    # Where only the proxy has DNS, a query may get no answer at all.
    with suppress(OSError, UnicodeError):
        async with asyncio.timeout(_RESOLVE_S):
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host.rstrip("."), None, type=socket.SOCK_STREAM)
            return [str(entry[4][0]) for entry in found]
    with suppress(ValueError):
        return [str(ip_address(host))]
    return [None]


def check_declared(host: str) -> None:
    """Reject a configured address that every call would be refused for."""
    if _always_refused(host):
        raise ValueError(_("Link-local and cloud metadata addresses are never called."))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def _is_listed(host: str, address: Address | None, entries: tuple[str, ...]) -> bool:
    hosts, networks = _allowed(entries)
    name = host.lower().rstrip(".")
    in_network = address is not None and any(address in one for one in networks)
    return in_network or any(fnmatchcase(name, one) for one in hosts)


def is_public(dialled: str) -> bool:
    address = _unwrapped(ip_address(dialled))
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def _always_refused(host: str) -> bool:
    try:
        address = _unwrapped(ip_address(host))
    except ValueError:
        # The addresses of any other name are checked on connecting.
        return host.lower().rstrip(".") in _METADATA_NAMES
    return any(address in network for network in _ALWAYS_REFUSED)


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


@cache
def _allowed(entries: tuple[str, ...]) -> tuple[list[str], list[IPv4Network | IPv6Network]]:
    hosts, networks = [], []
    for entry in entries:
        try:
            networks.append(ip_network(entry, strict=False))
        except ValueError:
            hosts.append(entry.lower().rstrip("."))
    return hosts, networks


def _web_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.raw_host or any(map(str.isspace, text)):
        raise ValueError(_("Give a URL that starts with http:// or https://, with no spaces."))
    if url.user is not None or url.password is not None:
        raise ValueError(_("Take the credentials out of the URL: it is shown and exported."))
    check_declared(url.raw_host)
    return text


WebUrl = Annotated[str, AfterValidator(_web_url)]
