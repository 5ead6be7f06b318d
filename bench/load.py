"""Driving one HTTP endpoint with wrk, and accounting for the CPU that its processes use."""

import os
import secrets
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench.processes import cpu_ms

# In a body, this becomes a different text in every call.
UNIQUE = "<unique>"
# How long the calls still in flight may take once the sending stops.
DRAIN_S = 45


class FailedRun(Exception):
    """An error that makes the figures of this run invalid."""


@dataclass(frozen=True)
class Call:
    """A POST of `body`, or a GET without one. A good reply has `status` and holds `expect`."""

    url: str
    headers: Mapping[str, str]
    body: str | None
    expect: str
    status: int = 200
    # A file with a bearer token on each line. A load uses them in turn.
    tokens: Path | None = None

    def send(self) -> str:
        method = "GET" if self.body is None else "POST"
        reply = httpx.request(
            method, self.url, headers=self.headers, content=self.body, trust_env=False, timeout=60
        )
        if reply.status_code != self.status or self.expect not in reply.text:
            raise FailedRun(f"{self.url} answered {reply.status_code} {reply.text[:1000]}")
        return reply.text


@dataclass(frozen=True)
class Result:
    calls: int
    calls_per_s: float
    p50_ms: float
    p99_ms: float
    # CPU time for each call: of the web process alone, and of all the processes together.
    web_cpu_ms: float
    all_cpu_ms: float


@dataclass(frozen=True)
class Target:
    """A call to repeat, and the processes that serve it. A pid includes its descendants."""

    call: Call
    web_pid: int
    all_pids: tuple[int, ...]

    def load(self, connections: int, seconds: float) -> Result:
        """Keep `connections` calls in flight for `seconds`. Every one of them must succeed."""
        call, limit = self.call, int(seconds) + DRAIN_S
        command = wrk("load.lua", call, connections, limit)
        command += [str(seconds), str(call.status), call.expect, secrets.token_hex(6)]
        command += [] if call.body is None else [call.body]
        web_before, all_before = cpu_ms(self.web_pid), cpu_ms(*self.all_pids)
        env = os.environ | {"TOKENS": str(call.tokens or "")}
        output = subprocess.check_output(command, text=True, env=env, timeout=limit + 30)
        web, whole = cpu_ms(self.web_pid) - web_before, cpu_ms(*self.all_pids) - all_before
        *figures, wrong = output.splitlines()[-1].split("\t")
        sent, good, last, p50_us, p99_us = map(float, figures)
        if good != sent or not good:
            raise FailedRun(
                f"{sent - good:.0f} of {sent:.0f} calls to {call.url} failed: {wrong or 'no reply'}"
            )
        rate = good / max(last, seconds)
        return Result(int(good), rate, p50_us / 1e3, p99_us / 1e3, web / good, whole / good)


def wrk(script: str, call: Call, connections: int, seconds: int) -> list[str]:
    """The command, up to its script's own arguments."""
    options = ["-t1", f"-c{connections}", f"-d{seconds}", f"-T{seconds}"]
    options += [f"-H{name}: {value}" for name, value in call.headers.items()]
    return ["wrk", *options, f"-s{Path(__file__).with_name(script)}", call.url, "--"]


@contextmanager
def background_callers(
    call: Call, callers: int, *, patient: bool, at_most_s: int
) -> Iterator[None]:
    """Keep calling a hung capability. Patient callers obey `Retry-After`; others do not wait."""
    command = wrk("crowd.lua", call, callers, at_most_s)
    command += [call.body or "", "patient" if patient else "hasty"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as crowd:
        try:
            yield
        finally:
            crowd.send_signal(signal.SIGINT)
            output, _ = crowd.communicate()
    timeouts, refusals = map(int, output.splitlines()[-1].split())
    if timeouts < callers or not refusals:
        raise FailedRun(
            f"{callers} callers should each time out and then meet the breaker, "
            f"but there were {timeouts} timeouts and {refusals} refusals."
        )
