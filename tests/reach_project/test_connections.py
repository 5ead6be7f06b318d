"""The web server's connections: what is held back is still sent, and an unused one is closed."""

import asyncio
from contextlib import asynccontextmanager
from time import monotonic

import pytest
import uvicorn

from bench.installation import free_port
from reach_project.server.connections import LimitedConnection
from tests.harness.event_loop import in_event_loop

KEEP_ALIVE_S = 1


async def application(scope, receive, send):
    """Its path gives the sizes of the body's pieces. Each piece repeats its own number."""
    await send({"type": "http.response.start", "status": 200})
    for number, size in enumerate(map(int, scope["path"].split("/")[1:])):
        await send({"type": "http.response.body", "body": b"%d" % number * size, "more_body": True})
    await send({"type": "http.response.body"})


@asynccontextmanager
async def connection():
    options = {"http": LimitedConnection, "lifespan": "off", "timeout_keep_alive": KEEP_ALIVE_S}
    config = uvicorn.Config(application, port=free_port(), log_config=None, **options)
    serving = asyncio.create_task((server := uvicorn.Server(config)).serve())
    while not server.started:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    reader, writer = await asyncio.open_connection(config.host, config.port, limit=2**20)
    yield reader, writer
    writer.close()
    server.should_exit = True
    await serving


@pytest.mark.parametrize("sizes", [[3], [3, 100_000, 3], [9000, 9000, 9000]])
@in_event_loop
async def test_small_and_large_writes_arrive_in_order_before_the_connection_closes(sizes):
    async with connection() as (reader, writer):
        writer.write(f"GET /{'/'.join(map(str, sizes))} HTTP/1.0\r\n\r\n".encode())
        _, _, body = (await reader.read()).partition(b"\r\n\r\n")
    pieces = [b"%d" % number * size for number, size in enumerate(sizes)]
    assert body == b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])


@in_event_loop
async def test_a_connection_is_kept_while_it_is_used_and_closed_afterwards(settings):
    settings.REACH_IDLE_TIMEOUT_S = 0.6
    async with connection() as (reader, writer):
        for pause in (0, 0.4, 0.4, 0.4):
            await asyncio.sleep(pause)
            asked = monotonic()
            writer.write(b"GET /1 HTTP/1.1\r\n\r\n" * 2)
            for _ in range(2):
                await reader.readuntil(b"0\r\n0\r\n\r\n")
        assert await reader.read() == b""
        assert monotonic() - asked >= KEEP_ALIVE_S
