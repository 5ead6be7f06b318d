"""The operator's pages and the operator API's lists, with a large catalogue and a large log."""

import math
import sys
from collections.abc import Iterator

import httpx

from bench import history, product, stock, waiting_calls
from bench.installation import Installation
from bench.load import FailedRun
from bench.suite import Bench, Row, print_table
from bench.suites.audit import page_ms

CONNECTORS = ACTIONS = 100
AGENTS = 50
TEAMS_CONNECTORS = [f"system_{number}" for number in range(0, CONNECTORS, 10)]
# The milliseconds that each person waited for each path.
Times = dict[tuple[str, str], float]
_ALL_COUNTED = """
    (SELECT max(id) FROM audit_callrecord)
        <= (SELECT last_id FROM audit_cursor WHERE consumer = 'rollups')
"""


def run(bench: Bench) -> Iterator[Row]:
    ours = bench.stack.enter_context(product.serving())
    installation, rows = ours.installation, bench.audit_rows
    ours.apply(_manifest(installation.url))
    history.generate(installation, rows)
    waiting_calls.add(ours)
    print("Waiting for the rollups…", file=sys.stderr)
    installation.wait_for(_ALL_COUNTED, math.inf)

    client = history.log_in(installation, "operators")
    installation.rows("UPDATE auth_user SET is_superuser = true RETURNING id")
    team = _add_team(installation, client)
    shared = _shared_pages(installation)
    own = [f"auth/group/{team}/change/", "registry/connector/add/", "acl/key/add/"]
    own += ["acl/agent/", "acl/rule/", "acl/key/", "acl/grant/", "auth/user/", "auth/group/"]
    own += ["audit/verificationrun/", *_ticket_pages(installation)]
    times = {("superuser", path): page_ms(client, f"/admin/{path}") for path in (*shared, *own)}
    client = history.log_in(installation, "team")
    times |= {("team", path): page_ms(client, f"/admin/{path}") for path in shared}
    size = f"{rows:,} rows and {CONNECTORS * ACTIONS:,} capabilities"
    yield _slowest(f"Slowest console page, {size}", times)

    client.cookies.clear()
    lists = _shared_lists()
    own = ["agents/", "rules/", "keys/", "grants/", "users/", "groups/", "events/"]
    own += [f"events/?{query}" for query in ("show=configuration", "actor=none", "kind=none")]
    times = _list_times(installation, "operators", [*lists, *own])
    times |= _list_times(installation, "team", lists)
    yield _slowest(f"Slowest list of the operator API, {size}", times)


def _slowest(measure: str, times: Times) -> Row:
    print_table(["As", "Page", "ms"], ([*page, f"{ms:.0f}"] for page, ms in times.items()))
    return Row(measure, max(times.values()), "{:.0f} ms", 300, lower_is_better=True)


def _list_times(installation: Installation, group: str, paths: list[str]) -> Times:
    """The slower of each list's first two pages."""
    token = installation.reach("token", "create", f"one_of_the_{group}").stdout.strip()
    client, times = installation.http, {}
    client.headers["Authorization"] = f"Bearer {token}"
    for path in paths:
        first = page_ms(client, f"/api/v1/{path}")
        second = client.get(f"/api/v1/{path}").json()["next"]
        times[group, path] = max(first, page_ms(client, second) if second else 0)
    return times


def _shared_lists() -> list[str]:
    of_capabilities = "q=action_7 q=none effect=write approval=true connector=system_10 owner=large"
    of_calls = """
        agent=agent_7 agent=none user=user_7 capability=system_10.action_7 connector=system_10
        connector=none id=none outcome=finished outcome=failed outcome=unknown outcome=running
        outcome=awaiting_approval error_code=DENIED error_code=NONE
    """
    return [
        *("connectors/", "capabilities/", "secrets/", "calls/", "unknown-outcomes/"),
        *("tickets/", "tickets/?show=all"),
        *(f"capabilities/?{query}" for query in of_capabilities.split()),
        *(f"calls/?{query}" for query in of_calls.split()),
    ]


def _manifest(url: str) -> dict[str, object]:
    """With the names that `history` gives its calls. Nothing is called."""
    return {
        "name": "large",
        "connectors": [{"name": f"system_{n}", "base_url": url} for n in range(CONNECTORS)],
        "capabilities": [
            {
                "name": f"system_{n}.action_{m}",
                "description": f"Action {m} on the records of system {n}.",
                "connector": f"system_{n}",
                "method": "GET" if m % 3 else "POST",
                "endpoint": f"/action/{m}",
                "input_schema": stock.SCHEMA,
                "sensitive": m % 30 == 0,
            }
            for n in range(CONNECTORS)
            for m in range(ACTIONS)
        ],
        "agents": [{"name": f"agent_{n}", "roles": ["clerk"]} for n in range(AGENTS)],
    }


def _add_team(installation: Installation, client: httpx.Client) -> int:
    rights = dict.fromkeys(["change_connector", "try_connector"], TEAMS_CONNECTORS)
    form = {"name": "team", "csrfmiddlewaretoken": client.cookies["csrftoken"], **rights}
    if not client.post("/admin/auth/group/add/", data=form).is_redirect:
        raise FailedRun("Could not add the team.")
    return int(installation.rows("SELECT id FROM auth_group WHERE name = 'team'")[0][0])


def _ticket_pages(installation: Installation) -> list[str]:
    [(ticket,)] = installation.rows("SELECT id FROM approvals_ticket WHERE state = 'open' LIMIT 1")
    queries = "p=1 q=OPEN-7 q=none show=all show=all&q=SKU-7 show=all&q=none"
    return [
        *(f"approvals/ticket/?{query}" for query in queries.split()),
        f"approvals/ticket/{ticket}/change/",
    ]


def _shared_pages(installation: Installation) -> list[str]:
    sql = "SELECT id, connector_id FROM registry_capability WHERE name = 'system_10.action_7'"
    [(capability, connector)] = installation.rows(sql)
    lists = "p=2 q=action_7 q=none effect=write approval=yes connector=system_10 owner=large o=3"
    sql = "SELECT id FROM audit_callrecord WHERE connector = 'system_10' ORDER BY id LIMIT 1"
    [(call,)] = installation.rows(sql)
    outcomes = "finished failed ok unknown awaiting_approval queued running"
    calls = "p=1 p=100 agent=agent_7 agent=agent_7&outcome=awaiting_approval user=user_7"
    return [
        *(f"?period={period}" for period in ("hour", "day", "week", "month")),
        *(f"audit/callrecord/?outcome={outcome}" for outcome in outcomes.split()),
        *(f"audit/callrecord/?{query}" for query in calls.split()),
        f"audit/callrecord/{call}/change/",
        *(f"registry/capability/?{query}" for query in lists.split()),
        *(f"registry/capability/{capability}/{view}/" for view in ("change", "versions", "try")),
        *("registry/capability/add/", "registry/secret/", "registry/secret/add/", "gateway/call/"),
        *("registry/connector/", f"registry/connector/{connector}/change/"),
    ]
