"""A request on a kept connection is the same as one on a new connection."""

import pytest

from tests.harness import Reply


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
