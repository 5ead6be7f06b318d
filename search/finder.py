"""Searching among the tools that a caller may see."""

import asyncio
from importlib import import_module
from itertools import islice

from acl.callers import Caller
from gateway.checks import rate_limits
from gateway.checks.visibility import visible_tools
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from runtime import offload

_loaded = asyncio.Event()


async def load() -> None:
    """Import the modules that need NumPy, in a thread. Only a process that searches needs them."""
    if not _loaded.is_set():
        await asyncio.to_thread(import_module, "search.intents")
        _loaded.set()


async def find(snapshot: Snapshot, caller: Caller, query: str, limit: int) -> list[Tool]:
    """The tools that match the query, best first. Raises `Refusal`."""
    await rate_limits.take_token_for(caller, "search")
    await load()
    from search import ranking
    from search.queries import Query

    tools = await offload.in_thread(caller.agent.id, visible_tools, snapshot, caller)
    matches = await ranking.ranked(snapshot.catalogue, tools, await Query.of(query), {})
    return list(islice(matches, min(limit, len(tools))))
