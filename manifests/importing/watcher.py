"""Watching imported MCP servers for changes to their tools."""

import asyncio
import logging
from collections import defaultdict

from connectors.base import Discovery, SendError
from connectors.mcp import McpConnector
from gateway import snapshot
from manifests.importing import offers
from registry.catalogue import Catalogue, CompiledConnector
from registry.importers import sources
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm

# A server that announces no changes is asked this often, each time in a new session.
PERIOD_S = 300

log = logging.getLogger(__name__)

# A connector and the versions of its imported capabilities. An import thus restarts the watch.
Watched = tuple[CompiledConnector, frozenset[tuple[str, int]]]


class Watcher:
    def __init__(self) -> None:
        self._catalogue: Catalogue | None = None
        self._watches: dict[Watched, asyncio.Task[None]] = {}

    async def reconcile(self) -> None:
        """Start and stop watches to match the catalogue."""
        catalogue = (await snapshot.current()).catalogue
        if catalogue is self._catalogue:
            return
        self._catalogue, wanted = catalogue, _watched(catalogue)
        for key in self._watches.keys() - wanted:
            self._watches.pop(key).cancel()
        for key in wanted - self._watches.keys():
            self._watches[key] = asyncio.create_task(_watch(key[0]))


def _watched(catalogue: Catalogue) -> set[Watched]:
    imported = defaultdict(set)
    for tool in catalogue.tools.values():
        connector = tool.connector
        if connector.spec.type == "mcp" and "imported" in tool.source.settings:
            imported[connector].add((tool.name, tool.version))
    usable = (connector for connector in imported if connector.spec.enabled and connector.sender)
    return {(connector, frozenset(imported[connector])) for connector in usable}


async def _watch(connector: CompiledConnector) -> None:
    assert isinstance(connector.sender, McpConnector)

    async def record(found: Discovery) -> None:
        await run_orm(
            lambda: offers.record_offer(
                connector.name, sources.redact_discovery(found, connector.redact)
            )
        )

    while True:
        try:
            await connector.sender.watch(record, PERIOD_S)
            continue
        except (SendError, BackendUnavailable) as error:
            log.info(
                "The tools of %s cannot be listed: %s", connector.name, connector.redact(str(error))
            )
        except Exception as error:
            log.error("Watching %s failed: %s", connector.name, connector.redact(repr(error)))
        await asyncio.sleep(PERIOD_S / 10)
