"""Finding the process that runs search's models."""

from contextlib import suppress
from pathlib import Path

from bench.processes import cpu_ticks_by_pid


def model_pids(*pids: int) -> list[int]:
    """The model processes among these processes and their descendants."""
    found = []
    for pid in cpu_ticks_by_pid(pids):
        with suppress(OSError):  # It has just ended.
            if b"search.model_server" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found
