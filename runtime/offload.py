"""Running work that grows with a caller's input away from the event loop.

A thread suits Python code, which gives up the GIL often. One long call into C or Rust keeps the GIL
and stops the event loop from any thread, so it belongs in a child process. So does work whose time
or memory has no bound.

One agent can use only a share of the threads or processes, so other agents do not wait behind it.
"""

import asyncio
import contextvars
import json
import os
import pickle
import selectors
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from django.conf import settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A child process has only these settings.
_CHILD_SETTINGS = ("REACH_MAX_DEPTH", "REACH_MAX_REPLY_BYTES")
IDLE_SECONDS = 60
# Work on this many bytes or fewer takes about as long as the move to a thread.
INLINE_BYTES = 16 * 1024
# A call into C or Rust on this many JSON values can keep the GIL for tens of milliseconds.
MANY_VALUES = 20_000

# After each system call, the event loop waits this long for a busy thread. The default is 5 ms.
sys.setswitchinterval(0.0005)

# The agent whose request is being served, for shared code that is not given the caller.
current_agent: contextvars.ContextVar[Hashable] = contextvars.ContextVar("agent", default=None)
_cancelled: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("cancelled")


class LimitExceeded(Exception):
    """The work needed more memory or CPU time than a child process may use."""


class FairPool:
    """A pool of `size` threads, of which one agent uses at most `share` at a time."""

    def __init__(self, name: str, *, size: int, share: int) -> None:
        self.executor = ThreadPoolExecutor(size, name)
        self._share = share
        self._places: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, agent: Hashable, work: Callable[[], Result]) -> Result:
        """If the caller is cancelled, work that has not started is dropped."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        places = self._places.setdefault((loop, agent), asyncio.Semaphore(self._share))
        await places.acquire()
        context.run(_cancelled.set, cancelled := threading.Event())
        job = self.executor.submit(context.run, work)
        # A running thread cannot be stopped, so it keeps its place until it ends.
        job.add_done_callback(lambda _: loop.call_soon_threadsafe(places.release))
        try:
            return await asyncio.wrap_future(job)
        finally:
            cancelled.set()
            del job  # Its exception refers to this frame, and the cycle would keep large values.


_threads = FairPool("offload", size=16, share=2)
# Each of these threads waits for one child process.
_processes = FairPool("offload-child", size=4, share=1)
_idle: dict["_Child", threading.Timer] = {}


async def in_thread(
    agent: Hashable,
    function: Callable[Arguments, Result],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Run a function in a thread. `agent` is the id of the agent that the work is for."""
    return await _threads.run(agent, partial(function, *args, **kwargs))


async def in_thread_if_large(
    agent: Hashable,
    size: int,
    function: Callable[Arguments, Result],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """As `in_thread`, for work on `size` bytes. Small work is done on the event loop."""
    if size <= INLINE_BYTES:
        return function(*args, **kwargs)
    return await in_thread(agent, function, *args, **kwargs)


async def in_process(
    agent: Hashable,
    function: Callable[Arguments, Result],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Run a function in a child process, which is killed if the caller is cancelled.

    The function, its arguments, and its result or exception are pickled. The child imports the
    function's module, and Django is not set up there. This may raise `LimitExceeded`.
    """
    work = partial(function, *args, **kwargs)
    return await _processes.run(agent, lambda: run_in_child(work))


def raise_if_cancelled() -> None:
    """A long loop in a thread calls this, so that it stops when its caller has left."""
    if (cancelled := _cancelled.get(None)) and cancelled.is_set():
        raise asyncio.CancelledError


def has_many_values(encoded: bytes) -> bool:
    """Whether work on this JSON belongs in a child process. A few long strings are quick."""
    return len(encoded) > MANY_VALUES and sum(map(encoded.count, b",[{")) > MANY_VALUES


def run_in_child(work: Callable[[], Result]) -> Result:
    """As `in_process`, for code that already runs in a thread. It blocks that thread."""
    child = _take_child()
    try:
        result: Result
        result, raised = child.exchange(work)
    except BaseException:
        child.kill()
        raise
    _idle[child] = timer = threading.Timer(IDLE_SECONDS, _end_if_idle, [child])
    timer.daemon = True
    timer.start()
    if raised:
        raise _exception(*raised)
    return result


def start_child(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Run a module with this process's import path, and with pipes for its input and output."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the parent, which finishes its calls first.
    )


def _exception(kind: type[Exception], args: Any, attributes: dict[str, Any]) -> Exception:
    """Pickle would call the constructor with `args`, which many exceptions do not take."""
    error = kind.__new__(kind, *args)
    vars(error).update(attributes)
    return error


def _take_child() -> "_Child":
    with suppress(KeyError):
        while True:
            child, timer = _idle.popitem()
            timer.cancel()
            if child.is_alive():
                return child
            child.kill()
    return _Child()


def _end_if_idle(child: "_Child") -> None:
    if _idle.pop(child, None):
        child.kill()


class _Child:
    """A process that runs `runtime/offload_child.py`.

    The pools of anyio, pebble and the standard library import the main module in each child, keep
    idle children for good, and hold the GIL while they pickle a whole value.
    """

    def __init__(self) -> None:
        limits = json.dumps({name: getattr(settings, name) for name in _CHILD_SETTINGS})
        self._process: Any = start_child("runtime.offload_child", limits)

    def exchange(self, work: Callable[[], object]) -> Any:
        """Pickle writes and reads a pipe in frames of 64 KiB, and gives up the GIL for each."""
        try:
            pickle.dump(work, self._process.stdin)
            self._process.stdin.flush()
            with selectors.DefaultSelector() as selector:
                selector.register(self._process.stdout, selectors.EVENT_READ)
                while not selector.select(timeout=0.05):
                    raise_if_cancelled()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise LimitExceeded from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        with suppress(BrokenPipeError), self._process:  # This closes the pipes and waits.
            self._process.kill()
