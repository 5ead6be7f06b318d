"""Waiting for a nearby server without sleeping.

On a quiet machine, waking a process can take longer than such a server needs to answer.
"""

import asyncio
from time import monotonic

MAX_POLL_S = 0.0004


class BusyPolling:
    """During its `with` block the event loop does not sleep, for `MAX_POLL_S` at most.

    It polls only if its previous block ended within that time, and ran while no other of its blocks
    did. So it costs nothing when the server is far away, or when many calls wait for it together.
    """

    def __init__(self) -> None:
        self._waiting, self._deadline, self._was_quick = 0, 0.0, False
        self._next_poll: asyncio.Handle | None = None

    def __enter__(self) -> None:
        self._waiting += 1
        if self._waiting > 1:
            self._deadline = 0
            return
        self._deadline = monotonic() + MAX_POLL_S
        if self._was_quick:
            self._poll(asyncio.get_running_loop())

    def __exit__(self, *_: object) -> None:
        self._waiting -= 1
        self._was_quick = monotonic() < self._deadline
        if self._next_poll:
            self._next_poll.cancel()
            self._next_poll = None

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        """An event loop does not sleep while it has a callback to run."""
        if monotonic() < self._deadline:
            self._next_poll = loop.call_soon(self._poll, loop)
