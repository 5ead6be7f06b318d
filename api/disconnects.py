"""Stopping a read when its caller leaves. A call is different: it always runs to its end."""

from collections.abc import Awaitable
from typing import TypeVar

from django.http import HttpRequest

from api.request import ClientDisconnected, LazyRequest
from gateway.outcomes import Code, Refusal

Result = TypeVar("Result")


async def cancel_on_disconnect(request: HttpRequest, read: Awaitable[Result]) -> Result:
    """It raises `Refusal`, since streams and MCP batches await a read in a task of their own."""
    assert isinstance(request, LazyRequest)
    try:
        return await request.unless_client_leaves(read)
    except ClientDisconnected:
        raise Refusal(Code.BAD_REQUEST, "The caller left before the reply was ready.") from None
