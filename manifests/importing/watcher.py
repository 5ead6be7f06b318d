"""Watching imported MCP servers for changes to their tools."""

import asyncio
import logging
from collections import defaultdict

from connectors.base import Discovery, NotSent, SendError
from connectors.mcp import McpConnector
from connectors.redaction import Redactor
from gateway import snapshot
from manifests.importing import offers
from manifests.importing.operator_accounts import find, usable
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
    return {(one, frozenset(imported[one])) for one in imported if _can_watch(one)}


def _can_watch(connector: CompiledConnector) -> bool:
    """A person's own account is never used without that person."""
    auth = connector.spec.account_auth()
    return bool(connector.spec.enabled and connector.sender and (auth is None or auth.shared))


async def _watch(connector: CompiledConnector) -> None:
    while True:
        try:
            if await _watch_for_one_period(connector):
                continue
        except (SendError, BackendUnavailable) as error:
            log.info(
                "The tools of %s cannot be listed: %s", connector.name, connector.redact(str(error))
            )
        except Exception as error:
            log.error("Watching %s failed: %s", connector.name, connector.redact(repr(error)))
        await asyncio.sleep(PERIOD_S / 10)


async def _watch_for_one_period(connector: CompiledConnector) -> bool:
    """Returns false if the connector needs a shared account, and none is connected."""
    sender, account = connector.sender, None
    assert isinstance(sender, McpConnector)
    if connector.spec.account_auth():
        account = await run_orm(lambda: usable(find(connector.spec, None)))
        if account is None:
            return False
        sender = sender.with_token(account.tokens().access_token)
    redact_token = Redactor(sender.secrets)

    def record(found: Discovery) -> None:
        for redact in (connector.redact, redact_token):
            found = sources.redact_discovery(found, redact)
        offers.record_offer(connector.name, found)

    try:
        await sender.watch(lambda found: run_orm(lambda: record(found)), PERIOD_S)
    except SendError as error:
        if account and error.status == 401:
            await run_orm(lambda: usable(account, rejected=True))
        raise NotSent(redact_token(str(error))) from None
    return True
