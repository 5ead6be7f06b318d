"""Bringing a client's answer to the process in which the question's call is waiting."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from django.http import HttpRequest

from acl.callers import Caller
from api.mcp.messages import INVALID_PARAMS, Id, InputResponse, JsonRpcError, McpRequest
from api.request import on_disconnect
from runtime import keyring, offload, pipes
from runtime.pipes import Pipe, PipeClosed
from runtime.streams import Question

# The question's key in `inputRequests`.
KEY = "question"
_PREFIX = "question:"
_CONNECT_S = 5
_GONE = (
    "This question is no longer waiting for an answer. Its call may have taken effect, and was "
    "not sent again."
)


class Answer(NamedTuple):
    result: dict[str, Any]
    # The id of the request or the response that brought it.
    request_id: Id


class _Response(msgspec.Struct):
    id: str
    # A client that cannot show the question sends an error instead.
    result: InputResponse | None = None


def expect(
    caller: Caller, question: Question, on_answer: Callable[[Pipe, Answer], Awaitable[None]]
) -> str:
    """Wait for one answer from this caller. Returns the address that the answer must name."""

    async def listener(pipe: Pipe) -> None:
        answer = Answer(*await pipe.receive())
        if not question.answer.done():
            await on_answer(pipe, answer)

    name = _listener_name(caller, question_id := secrets.token_hex(16))
    pipes.listen(name, listener)
    question.answer.add_done_callback(lambda _: pipes.stop_listening(name, listener))
    return _PREFIX + keyring.current().encrypt(f"{pipes.this_process()} {question_id}".encode())


def continues_a_call(mcp: McpRequest) -> bool:
    return mcp.stateless and (mcp.params.request_state or "").startswith(_PREFIX)


async def continue_call(mcp: McpRequest) -> bytes:
    """Pass on the answer in a stateless request, and return the call's next question or result."""
    given = (mcp.params.input_responses or {}).get(KEY)
    try:
        with await _connect(mcp.caller, mcp.params.request_state or "") as pipe:
            await pipe.send(Answer(_result(given), mcp.request_id))
            with on_disconnect(mcp.http, pipe.close):
                return str(await pipe.receive()).encode()
    except PipeClosed:
        raise JsonRpcError(INVALID_PARAMS, _GONE, 200) from None


async def take_response(http: HttpRequest, caller: Caller) -> bool:
    """Pass on a JSON-RPC response. Returns whether the body is the response to a question."""
    if offload.has_many_values(http.body):
        return False
    try:
        response = msgspec.json.decode(http.body, type=_Response)
    except (ValueError, RecursionError):
        return False
    if not response.id.startswith(_PREFIX):
        return False
    with suppress(PipeClosed), await _connect(caller, response.id) as pipe:
        await pipe.send(Answer(_result(response.result), response.id))
    return True


async def _connect(caller: Caller, address: str) -> Pipe:
    try:
        process, question_id = keyring.current().decrypt(address[len(_PREFIX) :]).decode().split()
    except (InvalidTag, ValueError):
        raise PipeClosed from None
    return await pipes.connect(process, _listener_name(caller, question_id), _CONNECT_S)


def _listener_name(caller: Caller, question_id: str) -> str:
    """Another owner who learns the address gets another name, under which nothing listens."""
    return caller.owner.digest(b"question", caller.default_session, question_id)


def _result(given: InputResponse | None) -> dict[str, Any]:
    if given is None or given.action not in ("accept", "decline"):
        return {"action": "cancel"}
    has_content = given.action == "accept" and given.content is not None
    return {"action": given.action} | ({"content": given.content} if has_content else {})
