"""A plain reverse proxy: the limit for any gateway."""

from urllib.parse import urlencode

from bench import stock
from bench.load import Call
from bench.servers import Servers

PROXY = 'proxy_pass http://stock; proxy_http_version 1.1; proxy_set_header Connection "";'


def start(servers: Servers, upstream: str) -> Call:
    address = upstream.removeprefix("http://")
    pool = f"upstream stock {{ server {address}; keepalive 512; keepalive_requests 1000000000; }}"
    url = servers.nginx(PROXY, pool)
    return Call(f"{url}/stock?{urlencode(stock.ARGUMENTS)}", {}, None, stock.PROOF)
