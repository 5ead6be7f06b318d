"""Fixtures for a server that keeps state, and for a second web process in front of it."""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness import eventually, free_port

STATEFUL = [sys.executable, "-P", str(Path(__file__).with_name("mcp_stateful_server.py"))]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def second_web(gateway):
    with gateway.another_web(free_port()) as other:
        yield other


@pytest.fixture(scope="module")
def stateless_url():
    with subprocess.Popen([*STATEFUL, str(port := free_port())]) as process:
        try:
            eventually(lambda: listens(port), 30)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def through(gateway, world):
    other = copy(world)
    other.gateway = gateway
    return other


def with_client(world, work, *, also_at=None, **options):
    """Run `work` with the official client. With `also_at`, requests go to each process in turn."""
    ports = [httpx.URL(one.url).port for one in (world.gateway, also_at or world.gateway)]

    async def balance(request):
        ports.reverse()
        request.url = request.url.copy_with(port=ports[0])

    async def run():
        headers, hooks = {"Authorization": f"Bearer {world.key}"}, {"request": [balance]}
        async with httpx2.AsyncClient(
            headers=headers, event_hooks=hooks, trust_env=False, timeout=30
        ) as http:
            transport = streamable_http_client(f"{world.gateway.url}/mcp", http_client=http)
            async with Client(transport, **options) as client:
                return await work(client)

    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, run()).result()
