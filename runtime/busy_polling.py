"""Waiting for a nearby server without sleeping.

On a quiet machine, waking a process can take longer than such a server needs to answer.
"""

import asyncio
from time import monotonic

MAX_POLL_S = 0.0004


class BusyPolling:
    """During its `with` block the event loop does not sleep, for `MAX_POLL_S` at most.

    It polls only if the previous block ended within that time, and ran while no other did. So it
    costs nothing when the server is far away, or the process is busy.
    """

    def __init__(self) -> None:
        self._waiting, self._deadline, self._was_quick = 0, 0.0, False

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

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        """An event loop does not sleep while it has a callback to run."""
        if self._waiting and monotonic() < self._deadline:
            loop.call_soon(self._poll, loop)
