"""The peers, each with one worker and one tool, `query_stock(sku)`, in front of an upstream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.load import Call, Target
from bench.peers import bare_proxy, contextforge, fastmcp, litellm, nginx
from bench.servers import Servers

# Each starts its servers, the one that answers last, and returns the call to repeat.
PEERS: dict[str, Callable[[Servers, str], Call]] = {
    "fastmcp": fastmcp.start,
    "litellm": litellm.start,
    "contextforge": contextforge.start,
    "bare-proxy": bare_proxy.start,
    "nginx": nginx.start,
}


@contextmanager
def running(name: str, upstream: str) -> Iterator[Target]:
    """Run one peer, installed first if need be."""
    with Servers() as servers:
        call = PEERS[name](servers, upstream)
        call.send()
        yield Target(call, servers.pids[-1], tuple(servers.pids))
