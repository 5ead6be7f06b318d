"""Pipes between the gateway's processes, which may be on different machines.

Each process reads one list in Redis. Messages are JSON values. They are encrypted, and arrive in
order and at most once. If one is lost, or the other process dies, the pipe closes.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Literal, Self

import msgspec
from cryptography.exceptions import InvalidTag

from runtime import background, keyring, redis, resources
from runtime.errors import BackendUnavailable

KEEP_ALIVE_S = 2
# A pipe closes when nothing has come through it for this long.
SILENCE_S = 10
# It also closes when this many messages are unread.
MAX_BACKLOG = 10_000
_MAILBOX = "reach:mailbox:"
_CLOSED = object()

log = logging.getLogger(__name__)


class PipeClosed(Exception):
    """The other process closed the pipe, or cannot be reached."""


class _Frame(msgspec.Struct, array_like=True):
    kind: Literal["open", "keep_alive", "data", "close"]
    # The receiving pipe's id. In an "open" frame, it is the name that a process listens under.
    to: str
    from_process: str
    from_pipe: str
    # Data frames are numbered from 1. Any other frame has the number of the last one posted.
    number: int = 0
    body: Any = None


class Pipe:
    """One end of a pipe. Use it in a `with` block, which closes it."""

    def __init__(self, mailbox: "_Mailbox", process: str, peer: str = "") -> None:
        self.id, self.last_heard = secrets.token_hex(16), monotonic()
        self._mailbox, self._process, self._peer = mailbox, process, peer
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._sent = self._posted = self._received = 0
        self._sending = asyncio.Lock()
        mailbox.pipes[self.id] = self

    async def send(self, message: Any) -> None:
        """It tries again while Redis is unavailable, since the receiver drops a second copy."""
        async with self._sending:
            self._sent += 1
            while self.id in self._mailbox.pipes:
                with suppress(BackendUnavailable):
                    await self.post("data", self._peer, self._sent, message)
                    self._posted = self._sent
                    return
                await asyncio.sleep(0.2)
        raise PipeClosed

    async def receive(self) -> Any:
        if (message := await self._inbox.get()) is _CLOSED:
            self._inbox.put_nowait(_CLOSED)
            raise PipeClosed
        return message

    async def post(self, kind: Any, to: str, number: int = 0, body: Any = None) -> None:
        frame = _Frame(kind, to, self._mailbox.process, self.id, number, body)
        mailbox, commands = _MAILBOX + self._process, redis.client().pipeline(transaction=False)
        commands.rpush(mailbox, keyring.current().encrypt(msgspec.json.encode(frame)))
        commands.expire(mailbox, 2 * SILENCE_S)
        with redis.translate_errors():
            await commands.execute()

    def signal(self, kind: Literal["keep_alive", "close"]) -> None:
        if self._peer:
            background.spawn(self.post(kind, self._peer, self._posted))

    def deliver(self, frame: _Frame) -> None:
        if not self._peer:  # The first frame accepts or refuses the connection.
            self._peer = frame.from_pipe
            self._inbox.put_nowait(_CLOSED if frame.kind == "close" else None)
        if frame.from_pipe != self._peer:  # The "open" frame was accepted twice.
            return
        self.last_heard = monotonic()
        expected = self._received + 1 if frame.kind == "data" else self._received
        if frame.kind == "close":
            self.close(tell_peer=False)
        elif frame.number > expected or self._inbox.qsize() > MAX_BACKLOG:
            self.close()
        elif frame.number > self._received:
            self._received = frame.number
            self._inbox.put_nowait(frame.body)

    def close(self, *, tell_peer: bool = True) -> None:
        if self._mailbox.pipes.pop(self.id, None):
            self._inbox.put_nowait(_CLOSED)
            if tell_peer:
                self.signal("close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


Listener = Callable[[Pipe], Awaitable[None]]


class _Mailbox:
    def __init__(self) -> None:
        self.process = secrets.token_hex(8)
        self.pipes: dict[str, Pipe] = {}
        self.listeners: dict[str, list[Listener]] = {}
        self._tasks = [
            asyncio.create_task(background.retry_until_available(self._read)),
            asyncio.create_task(self._keep_alive()),
        ]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _read(self) -> None:
        while True:
            with redis.translate_errors():
                found = await redis.client().blpop([_MAILBOX + self.process], 1)
            try:
                if found:
                    plain = keyring.current().decrypt(found[1])
                    self._dispatch(msgspec.json.decode(plain, type=_Frame))
            except (InvalidTag, ValueError, RecursionError):
                log.warning("A message from another process could not be read")

    def _dispatch(self, frame: _Frame) -> None:
        if frame.kind != "open":
            if pipe := self.pipes.get(frame.to):
                pipe.deliver(frame)
            return
        pipe = Pipe(self, frame.from_process, frame.from_pipe)
        if (listeners := self.listeners.get(frame.to)) and not background.stopping.is_set():
            background.spawn(_accept(pipe, frame.from_pipe, listeners[-1]))
        else:
            pipe.close()

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            for pipe in list(self.pipes.values()):
                if monotonic() - pipe.last_heard > SILENCE_S:
                    pipe.close()
                else:
                    pipe.signal("keep_alive")


def this_process() -> str:
    """The address at which other processes reach this one."""
    return resources.get(_Mailbox).process


def listen(name: str, listener: Listener) -> None:
    """Call `listener` with each pipe that is opened to this name. The pipe closes when it ends.

    If a name has several listeners, the newest gets the pipes.
    """
    resources.get(_Mailbox).listeners.setdefault(name, []).append(listener)


def stop_listening(name: str, listener: Listener) -> None:
    listeners = resources.get(_Mailbox).listeners
    listeners[name].remove(listener)
    if not listeners[name]:
        del listeners[name]


def is_listening(name: str) -> bool:
    return name in resources.get(_Mailbox).listeners


async def connect(process: str, name: str, seconds: float) -> Pipe:
    """Raises `PipeClosed`, and then the listener is certain to get no message."""
    pipe = Pipe(resources.get(_Mailbox), process)
    try:
        async with asyncio.timeout(seconds):
            await pipe.post("open", name)
            await pipe.receive()
    except BaseException as error:
        pipe.close()
        if isinstance(error, TimeoutError | BackendUnavailable):
            raise PipeClosed from None
        raise
    return pipe


async def _accept(pipe: Pipe, peer: str, listener: Listener) -> None:
    with pipe, suppress(PipeClosed):
        await pipe.post("keep_alive", peer)
        await listener(pipe)
