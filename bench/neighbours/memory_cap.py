"""A cap on the resident memory of each process of the gateway, which needs no control group."""

import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.processes import cpu_ticks_by_pid

CAP_MB = 1000
_CHECK_EVERY_S = 0.2


@contextmanager
def enforced(root_pid: int) -> Iterator[dict[int, float]]:
    """Kill a descendant that passes the cap. Yields each one's peak during the block, in MB."""
    peaks: dict[int, float] = {}
    ended = threading.Event()

    def check() -> None:
        for pid in cpu_ticks_by_pid([root_pid]):
            with suppress(OSError):
                # The kernel keeps the peak, so one between two checks is not missed.
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    peaks[pid] = int(peak[1]) * 1024 / 1e6
                    if peaks[pid] > CAP_MB:
                        os.kill(pid, signal.SIGKILL)

    def keep_checking() -> None:
        while not ended.wait(_CHECK_EVERY_S):
            check()

    for pid in cpu_ticks_by_pid([root_pid]):
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # This resets the peak.
    (watcher := threading.Thread(target=keep_checking, daemon=True)).start()
    try:
        yield peaks
    finally:
        ended.set()
        watcher.join()
        check()
