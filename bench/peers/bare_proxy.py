"""A proxy on uvicorn and aiohttp that checks and records nothing: the limit for Python."""

import json
import sys
from pathlib import Path

from bench import stock
from bench.load import Call
from bench.servers import Servers

SERVER = """
import functools, json, os, aiohttp

@functools.cache
def client():
    return aiohttp.ClientSession(os.environ["UPSTREAM"], connector=aiohttp.TCPConnector(limit=0))

async def app(scope, receive, send):
    if scope["type"] == "http":
        arguments = json.loads((await receive())["body"])
        async with client().get("/stock", params=arguments, raise_for_status=True) as reply:
            body = await reply.read()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})
"""


def start(servers: Servers, upstream: str) -> Call:
    (servers.dir / "proxy.py").write_text(SERVER)
    servers.configure(f"UPSTREAM={upstream}")
    url = servers.uvicorn(Path(sys.executable).parent, "proxy:app")
    return Call(url, {"Content-Type": "application/json"}, json.dumps(stock.ARGUMENTS), stock.PROOF)
