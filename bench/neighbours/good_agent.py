"""The well-behaved agent. It has a process of its own, so that the rest of the run cannot slow it.

It calls at a fixed rate whether or not earlier calls have ended, and times each call from when it
was due. So a stall of the gateway shows in every call that it delays.
"""

import asyncio
import itertools
import multiprocessing
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import aiohttp

from bench import stock

CALLS_A_SECOND = 50


@dataclass
class Experience:
    times_ms: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def percentile_ms(self, fraction: float) -> float:
        return sorted(self.times_ms)[int(fraction * (len(self.times_ms) - 1))]


@contextmanager
def calling(url: str, headers: Mapping[str, str]) -> Iterator[Experience]:
    """The agent calls during the block. What it saw is filled in at the end."""
    ours, theirs = multiprocessing.Pipe()
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=_main, args=(url, headers, theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    try:
        yield (seen := Experience())
    finally:
        ours.send("stop")
        seen.times_ms, seen.failures = ours.recv()
        process.join()


def _requests() -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """Reads and writes in turn. Of each 50 requests, one is a listing and one is an upload."""
    for number in itertools.count():
        if number % 50 == 10:
            yield "GET", "/tools", {}, "stock__query"
        elif number % 50 == 35:
            yield "POST", "/files", {"data": b"[1, 2, 3]"}, "reach-file:"
        else:
            name = "stock.reserve" if number % 2 else "stock.query"
            body = {"reach_name": name, "payload": stock.ARGUMENTS}
            yield "POST", "/reach", {"json": body}, stock.PROOF


def _main(url: str, headers: Mapping[str, str], pipe: Connection) -> None:
    seen = asyncio.run(_call_until_stopped(url, headers, pipe))
    pipe.send((seen.times_ms, seen.failures))


async def _call_until_stopped(url: str, headers: Mapping[str, str], pipe: Connection) -> Experience:
    seen = Experience()

    async def call(due: float, method: str, path: str, body: dict[str, Any], proof: str) -> None:
        try:
            async with session.request(method, path, **body) as reply:
                text = await reply.text()
            if reply.status != 200 or proof not in text:
                seen.failures.append(f"{path}: {reply.status} {text[:200]}")
        except (aiohttp.ClientError, TimeoutError) as error:
            seen.failures.append(f"{path}: {error!r}")
        seen.times_ms.append((time.monotonic() - due) * 1000)

    connector = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(url, headers=headers, connector=connector) as session,
        asyncio.TaskGroup() as calls,
    ):
        pipe.send("started")
        due = time.monotonic()
        for request in _requests():
            if pipe.poll():
                break
            calls.create_task(call(due, *request))
            due += 1 / CALLS_A_SECOND
            await asyncio.sleep(due - time.monotonic())
    return seen
