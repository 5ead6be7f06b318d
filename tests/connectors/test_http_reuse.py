"""A request on a kept connection is the same as one on a new connection."""

import aiohttp
import pytest
from multidict import CIMultiDict
from yarl import URL

from connectors.http.reuse import IdleConnections
from tests.harness import Reply
from tests.harness.event_loop import in_event_loop


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize(
    "operation",
    [
        {"method": "GET"},
        {"method": "HEAD"},
        {"method": "DELETE"},
        {"method": "POST"},
        {"method": "POST", "body": "none"},
        {"method": "PUT", "body": "form"},
        {"method": "GET", "headers": {"User-Agent": "ours", "Accept": "text/csv"}},
        {"method": "GET", "headers": {"X-Id": "first", "x-id": "last"}},
    ],
    ids=str,
)
def test_the_upstream_cannot_tell_them_apart(world, operation, effect):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    name = world.read(**operation, effect=effect, input_schema=schema)
    world.upstream.reply(Reply(json={"stock": 1}))
    replies = [world.call(name, {"text": "库 &?"}) for _ in range(3)]
    assert [reply["code"] for reply in replies] == [0] * 3
    assert replies[0]["data"] == replies[2]["data"]

    def seen(request):
        headers = sorted((key.lower(), value) for key, value in request.headers.items())
        headers = [pair for pair in headers if pair[0] != "idempotency-key"]
        return request.method, request.path, request.query_string, headers, request.body

    first, *later = world.sent
    assert [seen(request) for request in later] == [seen(first)] * 2
    assert any(request.client_port == first.client_port for request in later)


@in_event_loop
async def test_it_uses_only_an_idle_connection_and_reports_a_reset_as_aiohttp_does(
    upstream, monkeypatch
):
    async def reset(*_):
        raise ConnectionError("Connection lost")

    request = "GET", (url := URL(upstream.url)), CIMultiDict(), None
    async with aiohttp.ClientSession() as pool:
        idle = IdleConnections(pool, url, ssl=True)
        assert await idle.send(*request) is None
        await (await pool.get(url)).read()
        await (await idle.send(*request)).read()
        assert len(upstream.requests) == 2
        monkeypatch.setattr(aiohttp.http.StreamWriter, "write_eof", reset)
        with pytest.raises(aiohttp.ClientOSError):
            await idle.send(*request)
