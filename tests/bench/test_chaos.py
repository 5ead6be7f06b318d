from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bench.chaos import checks, plan
from bench.chaos.history import Answer, Delivery, History, Stored
from bench.chaos.plan import Kind, Order, Proof
from bench.chaos.run import run
from tests.harness import Installation

pytestmark = pytest.mark.slow


def broken(history):
    return {name: orders for name, orders in checks.violations(history).items() if orders}


def test_promises_hold_while_every_part_is_killed():
    # In a thread, since Playwright may have left an event loop running in this one.
    with Installation() as installation, ThreadPoolExecutor(1) as thread:
        history = thread.submit(run, installation, seed=1, calls=600, kills=4).result()
    assert broken(history) == {}
    assert checks.gaps(history) == []
    assert history.flushes


def test_the_seed_decides_the_plan():
    stages = plan.stages(7, calls=1001, kills=50)
    assert stages == plan.stages(7, calls=1001, kills=50) != plan.stages(8, calls=1001, kills=50)
    assert len({order.id for stage in stages for order in stage.orders}) == 1001
    kills = Counter(part for stage in stages for part in stage.victims)
    assert sorted(kills.values()) == [12, 12, 13, 13]


WRITE = Delivery("order", "call")
ROW = Stored("call", "order", "succeeded", "ok", ["ann"])
ACCEPTED = Answer("order", "call", "awaiting_approval")
OK = Answer("order", "call", "ok")
UNKNOWN = Answer("order", "call", "unknown", "OUTCOME_UNKNOWN")
REFUSED = Answer("order", "call", "error", "UPSTREAM_ERROR")
TOOL_FAILED = replace(REFUSED, may_have_applied=True)
STOCK = [Order("order", Kind.STOCK_MCP, Proof.NONE)]
SOUND = History(
    [Order("order", Kind.APPROVED, Proof.NONE)],
    answers=[ACCEPTED, OK],
    arrivals=[WRITE],
    effects=[WRITE],
    stored=[ROW],
)


def row(**changes):
    return [replace(ROW, **changes)]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"answers": [UNKNOWN]},
        {"answers": [UNKNOWN], "stored": row(state="unknown", audit_status="unknown")},
        {"answers": [REFUSED], "effects": [], "stored": row(state="failed", audit_status="error")},
        {"answers": [TOOL_FAILED], "stored": row(state="failed", audit_status="error")},
        {"orders": STOCK, "arrivals": [Delivery("order", "first", refused=True), WRITE]},
    ],
)
def test_a_sound_history_passes(changes):
    assert broken(replace(SOUND, **changes)) == {}


@pytest.mark.parametrize(
    ("violation", "changes"),
    [
        ("applied twice", {"effects": [WRITE, Delivery("order", "another")]}),
        ("sent twice", {"arrivals": [WRITE, WRITE]}),
        ("sent twice", {"arrivals": [replace(WRITE, refused=True), WRITE]}),
        ("sent twice", {"orders": STOCK, "arrivals": [WRITE, Delivery("order", "resent")]}),
        ("applied twice", {"orders": STOCK, "effects": [WRITE, Delivery("order", "resent")]}),
        ("failed with an effect", {"orders": STOCK, "answers": [REFUSED]}),
        (
            "nothing changed, but applied",
            {"answers": [replace(TOOL_FAILED, says_nothing_changed=True)]},
        ),
        ("given another's result", {"stored": row(order_id="another")}),
        (
            "given another's result",
            {
                "answers": [replace(OK, receipt="other")],
                "stored": [ROW, *row(call_id="other", order_id="another")],
            },
        ),
        ("accepted, then lost", {"answers": [replace(ACCEPTED, call_id="gone"), OK]}),
        ("accepted, then lost", {"answers": [Answer("order", None, "error", "NOT_FOUND")]}),
        ("stuck", {"answers": [ACCEPTED]}),
        ("stuck", {"stored": row(state="running")}),
        ("ok without its effect", {"effects": [], "stored": row(state="unknown")}),
        ("ok without its effect", {"effects": [], "answers": [UNKNOWN]}),
        ("ok, but not stored so", {"stored": row(state="unknown", audit_status="unknown")}),
        ("failed with an effect", {"answers": [REFUSED]}),
        ("failed with an effect", {"stored": row(state="failed")}),
        ("failed with an effect", {"stored": row(state="expired")}),
        ("effect without its record", {"stored": []}),
        ("effect without its record", {"stored": row(audit_status=None)}),
        ("effect without its record", {"stored": row(audit_status="awaiting_approval")}),
        ("sent without exactly one approval", {"stored": row(approvers=[])}),
        ("sent without exactly one approval", {"stored": row(approvers=["ann", "bob"])}),
        ("internal error", {"answers": [Answer("order", None, "error", "INTERNAL")]}),
    ],
)
def test_a_doctored_history_is_caught(violation, changes):
    assert checks.violations(replace(SOUND, **changes))[violation] == ["order"]


def test_a_tenant_that_is_answered_with_no_call_of_its_own_is_caught():
    acme, globex = (Order("order", Kind.SYNCHRONOUS, Proof.NONE, tenant=t) for t in plan.TENANTS)
    answers = [replace(OK, order_id=order.id) for order in (acme, globex)]
    found = broken(History([acme, globex], answers, stored=row(order_id=acme.id)))
    assert found["tenant denied its own write"] == found["given another's result"] == [globex.id]


def test_a_run_in_which_little_happened_is_caught():
    gaps = checks.gaps(replace(SOUND, stored=row(state="failed"), kills=Counter(["web"])))
    assert "at most half of the approved calls succeeded" in gaps
    assert "at most half of the tenants' calls succeeded" in gaps
    assert "no call ended unknown" in gaps
    assert "no tool failed after acting" in gaps
    assert "no stock MCP client resent a call that had been accepted" in gaps
    assert "postgres was never killed" in gaps
    assert "web was never killed" not in gaps
