"""Searching among the tools that a caller may see."""

import asyncio
from importlib import import_module
from itertools import islice

from acl.callers import Caller
from gateway.checks.visibility import visible_tools
from gateway.snapshot import Snapshot
from registry.catalogue import Tool

_loaded = asyncio.Event()


async def load() -> None:
    """Import the modules that need NumPy, in a thread. Only a process that searches needs them."""
    if not _loaded.is_set():
        await asyncio.to_thread(import_module, "search.intents")
        _loaded.set()


async def find(snapshot: Snapshot, caller: Caller, query: str, limit: int) -> list[Tool]:
    """The tools that match the query, best first."""
    await load()
    from search import ranking

    tools = await asyncio.to_thread(visible_tools, snapshot, caller)
    matches = await ranking.ranked(snapshot.catalogue, tools, await ranking.Query.of(query), {})
    return list(islice(matches, min(limit, len(tools))))
