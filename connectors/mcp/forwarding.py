"""Sending a request through the process that holds its session: both ends of that pipe."""

import asyncio
from base64 import b64decode
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

from connectors.base import AccountToken, Answered, NotSent, PerhapsSent, SendError, ToolFailed
from connectors.large_replies import Spool, transform
from connectors.mcp.pool import SessionKey
from connectors.mcp.protocol import Message, NotificationHandler
from connectors.redaction import Redactor
from runtime import jsontext
from runtime.jsontext import LargeJson
from runtime.pipes import Pipe, PipeClosed

_PIECE_BYTES = 256 * 1024
# The executor decides from these classes. A subclass comes before its base.
_ERRORS: tuple[type[SendError], ...] = (ToolFailed, Answered, NotSent, PerhapsSent, SendError)


class SessionRequest(msgspec.Struct, frozen=True):
    """One request on one owner's session."""

    caller: tuple[Any, ...]
    token: AccountToken
    method: str
    params: Message
    is_write: bool
    seconds: float
    header_params: dict[str, Any]
    capabilities: Message
    wants_progress: bool

    @property
    def key(self) -> SessionKey:
        return self.token.person, self.caller


# It is given a server's request, and returns the result.
QuestionHandler = Callable[[Message], Awaitable[Message]]
Send = Callable[[SessionRequest, NotificationHandler, QuestionHandler], Awaitable[Message]]


async def send(
    pipe: Pipe, request: SessionRequest, on_progress: NotificationHandler, ask: QuestionHandler
) -> Message:
    """Closing the pipe, as a cancelled call does, cancels the request."""

    async def answer(number: int, question: Message) -> None:
        with suppress(PipeClosed):
            await pipe.send([number, await ask(question)])

    answering, spools = [], defaultdict[str, Spool](Spool)
    try:
        await pipe.send(request)
        while True:
            match await pipe.receive():
                case ["progress", message]:
                    await on_progress(message)
                case ["question", number, question]:
                    answering.append(asyncio.create_task(answer(number, question)))
                case ["piece", key, piece]:
                    spools[key].write(b64decode(piece))
                case ["result", dict(result)]:
                    return result | {
                        key: LargeJson(await one.read()) for key, one in spools.items()
                    }
                case ["error", kind, text, attributes]:
                    error = _ERRORS[kind].__new__(_ERRORS[kind], text)
                    vars(error).update(attributes)
                    raise error
    except PipeClosed:
        raise PerhapsSent("the gateway's process that holds its session was lost") from None
    finally:
        pipe.close()
        for task in answering:
            task.cancel()


async def serve(pipe: Pipe, send_here: Send, redactor: Callable[[], Redactor]) -> None:
    """`redactor` removes the tokens that this process fetched, which the other one never saw."""
    request = msgspec.convert(await pipe.receive(), SessionRequest)
    numbers, answers = count(), dict[int, asyncio.Future[Message]]()

    async def on_progress(message: Message) -> None:
        await pipe.send(["progress", redactor()(_parsed(message))])

    async def ask(question: Message) -> Message:
        answer = answers[number := next(numbers)] = asyncio.Future()
        await pipe.send(["question", number, redactor()(_parsed(question))])
        return await asyncio.shield(answer)

    async def read_answers() -> None:
        with suppress(PipeClosed):
            while True:
                number, answer = await pipe.receive()
                answers.pop(number).set_result(answer)
        sending.cancel()

    async def send_large_members() -> Message:
        """Returns the rest of the result. A large member goes in pieces, to spare Redis."""
        rest, result = {}, await send_here(request, on_progress, ask)
        for key, member in result.items():
            if (redact := redactor()).has_secrets:
                member = await transform(redact, member)
            if type(member) is LargeJson:
                for start in range(0, len(member.text), _PIECE_BYTES):
                    await pipe.send(["piece", key, member.text[start : start + _PIECE_BYTES]])
            else:
                rest[key] = member
        return rest

    sending = asyncio.ensure_future(send_large_members())
    reading = asyncio.create_task(read_answers())
    try:
        reply: list[Any] = ["result", await sending]
    except SendError as error:
        kind = next(number for number, base in enumerate(_ERRORS) if isinstance(error, base))
        reply = redactor()(["error", kind, str(error), vars(error)])
    finally:
        reading.cancel()
    await pipe.send(reply)


def _parsed(message: Message) -> Any:
    """A pipe takes only plain JSON."""
    return msgspec.json.decode(jsontext.dumps(message))
