"""Giving freed memory back to the operating system."""

import ctypes


def release_freed_memory() -> None:
    """Call this in a thread after work that briefly needs much memory, which glibc would keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
