"""One scripted agent through each client of docs/connect-clients.md, run as that page shows it."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from django.db import connection

from tests.harness import Reply, Upstream, manual
from tests.harness.mcp_endpoint import spelled
from tests.harness.requirements import require, require_program
from tests.harness.scripted_model import ScriptedModel
from tests.harness.world import World, schema

pytestmark = pytest.mark.slow

APPROVAL_S = 30
# Each client's heading in the manual.
CLIENTS = [
    "OpenAI Agents",
    "Pydantic AI",
    "LangChain",
    "Vercel's AI SDK",
    "The official TypeScript client",
    "The official Python client",
    "The gateway's SDK",
]
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
# JavaScript cannot compile this pattern, and the upstream's time is not a `date-time`.
RECEIPT = schema(
    "code",
    "at",
    code={"type": "string", "pattern": "^(?P<kind>[A-Z]+)-"},
    at={"type": "string", "format": "date-time"},
) | {"additionalProperties": False}
AT = "2027-01-04 10:00:00"
FILES = {
    "small.csv": ("text/csv", "sku,count\nA-1,4242\n"),
    "large.csv": ("text/csv", "A-1,7\n" * 4000 + "Z-9,the end"),
    "scan.pdf": ("application/pdf", b"%PDF-\xff"),
}


def shop(request):
    match request.path:
        case "/stock":
            return Reply(json={"code": "STOCK-1", "at": AT}, headers={"Link": "</p2>; rel=next"})
        case "/report":
            return Reply(json={"code": "R-" + "x" * 26_000, "at": f"end of {request.query['n']}"})
        case "/file":
            kind, body = FILES[name := request.query["name"]]
            disposition = f"attachment; filename={name}"
            return Reply(
                body=body, headers={"Content-Type": kind, "Content-Disposition": disposition}
            )
        case "/refund":
            return Reply(json={"code": f"PAID-{request.json['n']}", "at": AT})
    return Reply(500, json={"problem": "out of order"})


def declare_tools(world):
    keys = {"input_schema": schema(n="integer", name="string"), "output_schema": RECEIPT}
    for name in ("stock", "report", "file", "broken"):
        world.read(name, endpoint=f"/{name}", **keys)
    refund = world.write("refund", endpoint="/refund", sensitive=True, **keys)
    world.rule("_limit", deny=[refund], when="args.n > 500")
    world.upstream.reply(shop)


def look_things_up(world):
    """Errors of one tool count once a turn in Pydantic AI, so the reports are asked for in turn."""
    stock, report, file, refund, broken = (
        spelled(f"{world.name}.{name}") for name in ("stock", "report", "file", "refund", "broken")
    )
    read, first = yield [(stock, {}), (report, {"n": 1})]
    assert "STOCK-1" in read
    assert "/p2" in read

    [second] = yield [(report, {"n": 2})]
    references = [re.search(r"result_ref (\w{32})", summary)[1] for summary in (first, second)]
    ends = yield [("reach-read-result", {"result_ref": one, "path": "at"}) for one in references]
    assert ["end of 1" in ends[0], "end of 2" in ends[1]] == [True, True]

    small, large, scan = yield [(file, {"name": name}) for name in FILES]
    assert "scan.pdf" in scan
    small_ref, large_ref = (re.search(r"reach-file:\w+", shown)[0] for shown in (small, large))
    if "4242" not in small:  # Only `/mcp` gives it inline.
        assert "/results/" not in small
        [small] = yield [("reach-read-result", {"result_ref": small_ref})]
    assert "A-1,4242" in small
    [end] = yield [("reach-read-result", {"result_ref": large_ref, "offset": 24_000})]
    assert "Z-9,the end" in end

    denied, failed = yield [(refund, {"n": 900}), (broken, {})]
    assert "DENIED" in denied
    assert "UPSTREAM_ERROR" in failed
    return "All looked up."


def refund_twice(world, approve_later):
    refund, call_ids = spelled(f"{world.name}.refund"), []
    for number in (1, 2):
        [waiting] = yield [(refund, {"n": number})]
        assert "needs a person's approval" in waiting
        call_ids.append(re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", waiting)[0])
        approve_later(call_ids)
    unpaid = {f"PAID-{number}": call_id for number, call_id in enumerate(call_ids, 1)}
    while unpaid:
        shown = yield [("reach-wait", {"call_id": call_id}) for call_id in unpaid.values()]
        unpaid = {code: one for code, one in unpaid.items() if code not in "".join(shown)}
    return "Both refunded."


def command_for(client, installed, folder):
    page = (manual.ROOT / "docs/connect-clients.md").read_text()
    section = page.partition(f"### {client}\n")[2].partition("\n##")[0]
    if linked := re.search(r"\]\(\.\./(sdk/examples/\w+\.py)\)", section):
        return [sys.executable, manual.ROOT / linked[1]]
    language, program = re.search(r"```(\w+)\n(.*?)```", section, re.DOTALL).groups()
    path = folder / ("main.py" if language == "python" else "main.mjs")
    path.write_text(program)
    (folder / "node_modules").symlink_to(installed / "node_modules")
    return [installed / "python/bin/python" if language == "python" else "node", path]


def ask(world, command, model):
    with Upstream() as vendor:
        vendor.reply(model)
        env = os.environ | NO_TELEMETRY
        env |= {"OPENAI_BASE_URL": vendor.url, "OPENAI_API_KEY": "unused"}
        env |= {"REACH_URL": world.gateway.url, "REACH_KEY": world.key}
        run = subprocess.run(
            [*command, "Go on."], env=env, capture_output=True, text=True, timeout=240
        )
    if model.failure:
        raise model.failure
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout.strip()


def run_agent(world, command):
    """The two answers, and the upstream's writes."""
    approver, timers = world.person("approvers"), []

    def approve(call_ids):
        assert not world.sent
        for call_id in call_ids:
            world.decide({"metadata": {"call_id": call_id}}, person=approver)
        connection.close()

    def approve_later(call_ids):
        if not timers:
            # The gateway held the first call for two seconds before the model saw it.
            timers.append(threading.Timer(APPROVAL_S - 2, approve, [call_ids]))
            timers[0].start()

    connection.close()
    try:
        # A real model takes at least this long, which decides how far ten turns reach.
        refunded = ask(world, command, ScriptedModel(refund_twice(world, approve_later), turn_s=1))
    finally:
        for timer in timers:
            timer.cancel()
    looked_up = ask(world, command, ScriptedModel(look_things_up(world)))
    return refunded, looked_up, sorted(r.json["n"] for r in world.sent if r.method == "POST")


@pytest.fixture(scope="module")
def runs(gateway, tmp_path_factory):
    """All clients run at once, so that the approval's time is spent once."""
    require_program("node")
    installed = Path(require_program("conformance")).parents[2] / "clients"
    require(installed.exists(), "the folder of agent frameworks")
    with ExitStack() as stack:
        threads, started = ThreadPoolExecutor(len(CLIENTS)), {}
        for client in CLIENTS:
            world = World(gateway, stack.enter_context(Upstream()))
            declare_tools(world)
            command = command_for(client, installed, tmp_path_factory.mktemp("client"))
            started[client] = threads.submit(run_agent, world, command)
        threads.shutdown()
    return started


@pytest.mark.parametrize("client", CLIENTS)
def test_an_agent_finishes_its_work_on_default_settings(runs, client):
    assert runs[client].result() == ("Both refunded.", "All looked up.", [1, 2])
