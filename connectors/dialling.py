"""Connecting through the egress check, for a driver that opens its own sockets."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from connectors import egress
from connectors.base import NotSent
from connectors.http.client import CONNECT_TIMEOUT_S, TLS_REFUSED, UNREACHABLE
from connectors.http.tls import extra_bundles, trust
from connectors.servers import Server

Connection = TypeVar("Connection")


async def dial(server: Server, connect: Callable[[str], Awaitable[Connection]]) -> Connection:
    """Call `connect` with the server's socket, or with each permitted address until one answers.

    `connect` raises `OSError` to try the next address, and `NotSent` to stop.
    """
    failure = NotSent(UNREACHABLE)
    for address in [server.socket] if server.socket else await _allowed_addresses(server):
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                return await connect(address)
        except ssl.SSLError:
            failure = NotSent(TLS_REFUSED, transient=False)
        except OSError:
            continue
    raise failure


async def _allowed_addresses(server: Server) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            server.host, server.port, type=socket.SOCK_STREAM
        )
    except OSError:
        raise NotSent("its name could not be resolved") from None
    addresses, reason = [], ""
    for address in dict.fromkeys(str(entry[4][0]) for entry in found):
        try:
            egress.check(server.host, address)
            addresses.append(address)
        except egress.EgressRefused as refusal:
            reason = str(refusal)
    if not addresses:
        raise NotSent(reason, transient=False)
    return addresses


class _NamedContext(ssl.SSLContext):
    """Uses `name` for SNI and verification, because the driver knows only the IP address."""

    name: str

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any
    ) -> ssl.SSLObject:
        return super().wrap_bio(incoming, outgoing, server_hostname=self.name)


@lru_cache(64)
def tls_context(server: Server) -> ssl.SSLContext | None:
    if server.tls == "disable":
        return None
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.name = server.host or "localhost"
    if server.tls == "require":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.load_default_certs()
        trust(context, server.ca)
    return context


def trusted_pem(server: Server) -> bytes:
    """The trusted certificates, for a library that has its own TLS and may not find them."""
    system = ssl.get_default_verify_paths().cafile
    files = [Path(system)] if system else []
    files += filter(Path.is_file, extra_bundles())
    return b"\n".join([server.ca.encode(), *map(Path.read_bytes, files)]).lstrip()
