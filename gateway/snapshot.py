"""Each process's compiled copy of the configuration, never older than the call that uses it."""

import asyncio
import math
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from django.db import connection, transaction

from accounts import person_cache
from acl.hooks.compiled import Hooks, load_hooks
from acl.policy import Policy
from gateway.remote_agents import routes
from registry.catalogue import Catalogue, CompiledConnector
from runtime import background, keyring, postgres, resources
from runtime.batching import batched
from runtime.models import Installation
from runtime.orm_threads import execute, run_orm

_READ_COUNTERS = f"""
    SELECT generation, {person_cache.LATEST_CHANGE}, labels.count,
        CASE WHEN labels.count IS DISTINCT FROM %s::bigint THEN labels.by_agent END
    FROM runtime_installation LEFT JOIN gateway_labelchanges labels ON true
"""


@dataclass(frozen=True, eq=False)
class Snapshot:
    generation: int
    catalogue: Catalogue
    policy: Policy
    hooks: Hooks


def load(previous: Snapshot | None = None) -> Snapshot:
    """Read the configuration as of one instant, compiling only what `previous` lacks.

    By default, `previous` is the snapshot that this process compiled last.
    """
    keyring.current()
    previous = previous or latest()
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost:
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        generation = Installation.objects.get().generation
        catalogue = (previous.catalogue if previous else Catalogue()).reloaded()
        policy = Policy(previous.policy if previous else None)
        return Snapshot(generation, routes.apply_routes(catalogue, policy), policy, load_hooks())


class LabelCount(NamedTuple):
    changes: int | None
    # See `LabelChanges.by_agent`.
    by_agent: dict[str, int]
    # The monotonic time just before it was read.
    read_at: float


class _Holder:
    """The process's latest snapshot."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.label_changes = LabelCount(None, {}, -math.inf)

    def connectors(self) -> set[CompiledConnector]:
        return set(self.snapshot.catalogue.connectors.values()) if self.snapshot else set()

    async def aclose(self) -> None:
        await asyncio.gather(*(one.close() for one in self.connectors()), return_exceptions=True)


async def current() -> Snapshot:
    """Holds every change committed before this was called. Concurrent callers share one query."""
    return await _refresh(None)


def latest() -> Snapshot | None:
    """What this process compiled last, which may be out of date."""
    return resources.get(_Holder).snapshot


def label_changes() -> LabelCount:
    """How often labels had changed when `current` last ran."""
    return resources.get(_Holder).label_changes


@batched
async def _refresh(waiting: list[None]) -> list[Snapshot]:
    holder, began = resources.get(_Holder), monotonic()
    known = holder.label_changes
    [counters] = await postgres.connection("generation").rows(_READ_COUNTERS, known.changes)
    generation, person_change, label_count, by_agent = counters
    by_agent = known.by_agent if label_count == known.changes else by_agent or {}
    holder.label_changes = LabelCount(label_count, by_agent, began)
    await person_cache.forget_changed(person_change)
    if holder.snapshot is None or holder.snapshot.generation != generation:
        before = holder.connectors()
        holder.snapshot = await run_orm(load, urgent=True)
        for replaced in before - holder.connectors():
            background.spawn(_close_when_idle(replaced))
    return [holder.snapshot] * len(waiting)


async def _close_when_idle(connector: CompiledConnector) -> None:
    """It waits two idle seconds, since a call from before the change may not have started yet."""
    idle_s = 0
    while idle_s < 2:
        await asyncio.sleep(1)
        idle_s = 0 if connector.in_flight else idle_s + 1
    await connector.close()
