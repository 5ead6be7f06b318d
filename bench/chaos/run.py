"""One run: orders and crashes stage by stage, then time to settle."""

import asyncio
import sys
from contextlib import suppress

import aiohttp
import httpx2

from bench import approver
from bench.chaos import catalogue, faults, plan
from bench.chaos.clients import Clients
from bench.chaos.history import History
from bench.chaos.ledger import HANG_S, Ledger
from bench.chaos.mcp_clients import McpClients
from bench.installation import Installation
from bench.load import FailedRun
from bench.product import AGENT, Product
from bench.servers import listening
from reach_project.server.processes import set_resource_limits

ORDERS_A_SECOND = 200
RECOVERY_S = 90
SETTLE_S = 120


def run(installation: Installation, seed: int, calls: int, kills: int) -> History:
    """`installation` is a new one, not yet started."""
    set_resource_limits()
    stages = plan.stages(seed, calls, kills)
    history = History([order for stage in stages for order in stage.orders])
    asyncio.run(
        _run_stages(Product(installation.start_parts()), stages, Ledger(seed, history), history)
    )
    faults.require_alive(installation)
    history.read_database(installation)
    return history


async def _run_stages(
    ours: Product, stages: list[plan.Stage], ledger: Ledger, history: History
) -> None:
    installation, unlimited = ours.installation, aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(installation.url, headers=ours.headers, connector=unlimited) as http,
        httpx2.AsyncClient(headers=ours.headers, trust_env=False, timeout=60) as mcp_http,
        listening(ledger.answer) as ledger_url,
        approver.running(installation) as one,
        approver.running(installation) as another,
    ):
        ours.apply(catalogue.manifest(ledger_url))
        tokens = {tenant: _token(ours, tenant) for tenant in plan.TENANTS}
        clients = Clients(http, tokens, [one, another], history)
        mcp_clients = McpClients(mcp_http, f"{installation.url}/mcp", history)
        # Whatever is unfinished when time is up is left for the checks to find.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as settling, asyncio.TaskGroup() as tasks:
                for number, stage in enumerate(stages, 1):
                    await _require_service(clients, installation)
                    victims = " and ".join(stage.victims)
                    print(f"Stage {number} of {len(stages)}: {victims}", file=sys.stderr)
                    await asyncio.gather(
                        _place(stage.orders, clients, mcp_clients, tasks),
                        _inject_faults(stage, installation, history),
                    )
                settling.reschedule(asyncio.get_running_loop().time() + SETTLE_S)
        await asyncio.to_thread(installation.wait_until_idle, SETTLE_S)
        await asyncio.sleep(HANG_S)  # for the effects that come late


def _token(ours: Product, tenant: str) -> str:
    key = ours.headers["Authorization"].removeprefix("Bearer ")
    form = {"grant_type": "client_credentials", "tenant": tenant, "expires_in": "3600"}
    response = ours.installation.http.post("/oauth/token", auth=(AGENT, key), data=form)
    return str(response.raise_for_status().json()["access_token"])


async def _place(
    orders: list[plan.Order], clients: Clients, mcp_clients: McpClients, tasks: asyncio.TaskGroup
) -> None:
    loop = asyncio.get_running_loop()
    began = loop.time()
    for number, order in enumerate(orders):
        await asyncio.sleep(began + number / ORDERS_A_SECOND - loop.time())
        sender = mcp_clients if order.kind == plan.Kind.STOCK_MCP else clients
        tasks.create_task(sender.place(order))


async def _inject_faults(stage: plan.Stage, installation: Installation, history: History) -> None:
    lead_s = stage.kill_after * len(stage.orders) / ORDERS_A_SECOND
    await asyncio.sleep(lead_s / 2)
    if stage.flushes_redis:
        await asyncio.to_thread(faults.flush_redis, installation)
        history.flushes += 1
    await asyncio.sleep(lead_s / 2)
    await asyncio.to_thread(faults.crash, installation, stage.victims, stage.down_s)
    history.kills.update(stage.victims)


async def _require_service(clients: Clients, installation: Installation) -> None:
    """Also so that each kill falls on a part that is at work, not on one still starting."""
    try:
        await asyncio.wait_for(clients.probe(), RECOVERY_S)
    except TimeoutError:
        faults.require_alive(installation)
        raise FailedRun(f"No call succeeded within {RECOVERY_S} s of a restart.") from None
