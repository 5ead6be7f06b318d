"""The stdio transport: a child process that never outlives the gateway."""

import asyncio
import logging
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import IO

from connectors.base import NotSent, PerhapsSent, SendError
from connectors.http import proxies
from connectors.mcp import framing
from connectors.mcp.protocol import (
    Message,
    NotificationHandler,
    RequestOptions,
    SessionExpired,
    Transport,
)
from connectors.mcp.router import Router
from connectors.redaction import Redactor
from runtime import background, jsontext
from runtime.formatting import printable

INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    *proxies.VARIABLES,
)
PROCESS_ENDED = "its process ended"
# The watchdog leads the process group of the server and its children, and kills the group when its
# input closes. That happens whenever the gateway ends, even by SIGKILL.
_WATCHDOG = "trap '' TERM; read _; sleep 0.3; kill -s TERM 0; sleep 2; kill -s KILL 0"
# How many characters of a server's stderr are logged when it ends.
_MAX_LOGGED = 2000

log = logging.getLogger(__name__)


class StdioTransport(Transport):
    def __init__(
        self, command: Sequence[str], cwd: str | None, env: Mapping[str, str], redact: Redactor
    ) -> None:
        self._command, self._cwd, self._redact = command, cwd, redact
        self._env = {name: os.environ[name] for name in INHERITED if name in os.environ} | {**env}
        self._router = Router(self.notify)
        self._stderr = b""
        self._started = False

    async def start(self) -> None:
        loop, pipe, null = asyncio.get_running_loop(), subprocess.PIPE, subprocess.DEVNULL
        # asyncio's subprocesses are not used, because uvloop cannot put one in a process group.
        watchdog = _spawn(["/bin/sh", "-c", _WATCHDOG], {"PATH": os.defpath}, 0, null)
        assert watchdog.stdin
        self._watchdog_pipe = watchdog.stdin
        try:
            child = _spawn(self._command, self._env, watchdog.pid, pipe, self._cwd)
        except NotSent:
            self._watchdog_pipe.close()
            raise
        assert child.stdin
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, child.stdin)
        self._started = True
        self._stderr_task = asyncio.create_task(self._collect_stderr(await _reader(child.stderr)))
        self._stdout_task = asyncio.create_task(self._read(await _reader(child.stdout)))

    async def request(self, request: Message, options: RequestOptions) -> Message:
        if not self.alive or self._input.is_closing():
            self.alive = False
            raise SessionExpired if self.opened else PerhapsSent(PROCESS_ENDED)
        self._write(request)
        with self._router.track(request, options) as pending:
            try:
                return await pending.reply()
            except PerhapsSent:
                # After a broken reply the next call gets a new process.
                self.alive = False
                raise

    async def notify(self, message: Message) -> None:
        self._write(message)

    async def listen(self, handler: NotificationHandler) -> None:
        if self.alive:
            await self._router.listen(handler)

    async def close(self) -> None:
        if self._started:
            self._end(PerhapsSent("its process was stopped"))
            # The tasks read until the process has ended, so they must outlive this object.
            background.spawn(asyncio.wait([self._stdout_task, self._stderr_task]))

    def _write(self, message: Message) -> None:
        if not self._input.is_closing():
            self._input.write(jsontext.dumps(message) + b"\n")

    async def _read(self, output: asyncio.StreamReader) -> None:
        cause = PerhapsSent(PROCESS_ENDED)
        self._router.read_for_all()
        try:
            async for found in framing.read_messages(output):
                await self._router.receive(found)
            if not self._watchdog_pipe.closed:
                self.alive = False
                await asyncio.wait([self._stderr_task], timeout=0.2)
                text = printable(self._redact(self._stderr.decode(errors="replace").strip()))
                log.warning("The MCP server %s ended. %s", self._command[0], text[-_MAX_LOGGED:])
        except PerhapsSent as error:
            cause = error
        finally:
            self._end(cause)

    async def _collect_stderr(self, errors: asyncio.StreamReader) -> None:
        # More is kept than is logged, so that a secret cut in two here is never in the logged part.
        while chunk := await errors.read(65536):
            self._stderr = (self._stderr + chunk)[-65536:]

    def _end(self, cause: SendError) -> None:
        self.alive = False
        self._input.close()
        self._watchdog_pipe.close()
        self._router.fail(cause)


def _spawn(
    command: Sequence[str], env: Mapping[str, str], group: int, output: int, cwd: str | None = None
) -> subprocess.Popen[bytes]:
    try:
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            process_group=group,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )
    except OSError as error:
        what = (
            "its 'cwd' cannot be used"
            if cwd and error.filename == cwd
            else "its command cannot be run"
        )
        raise NotSent(f"{what}: {error.strerror}", transient=False) from None
    threading.Thread(target=process.wait, name="reaper", daemon=True).start()
    return process


async def _reader(pipe: IO[bytes] | None) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    return reader
