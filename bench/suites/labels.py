"""Labels: what they cost a read, and that they cost nothing where no rule uses them."""

import time
from collections.abc import Iterator

from bench import product, stock
from bench.load import UNIQUE, FailedRun
from bench.product import Product
from bench.suite import Bench, Row

CONNECTIONS = 32
READ = "stock.query"
RULES = [
    {"name": "stock_is_private", "role": "*", "match": "stock.*", "label": "private"},
    {
        "name": "no_leaks",
        "role": "*",
        "match": "stock.*",
        "when": "'private' in session.labels && 'untrusted' in session.labels",
        "require_approval": {"by": "user"},
    },
]
# An idle Postgres connection reports its statistics within this time.
STATISTICS_S = 11
_ACCESSES = """
    SELECT seq_scan + idx_scan + n_tup_ins FROM pg_stat_user_tables
    WHERE relname = 'gateway_sessionlabel'
"""


def run(bench: Bench) -> Iterator[Row]:
    upstream = bench.stack.enter_context(stock.upstream())
    plain, labelled = (bench.stack.enter_context(product.serving()) for _ in range(2))
    for ours in plain, labelled:
        ours.declare(READ, upstream)
    labelled.apply({"acl": {"rules": RULES}})
    same, new = ({"session_id": name} for name in ("chat", UNIQUE))
    targets = {
        "plain": plain.target(READ, metadata=same),
        "labelled": labelled.target(READ, metadata=same),
        "plain, new sessions": plain.target(READ, metadata=new),
        "labelled, new sessions": labelled.target(READ, metadata=new),
    }
    accesses_before = _accesses(plain)
    results = bench.compare(f"Reads, {CONNECTIONS} connections", targets, CONNECTIONS)
    rates = {name: result.calls_per_s for name, result in results.items()}
    accesses = _accesses(plain) - accesses_before
    _require_labels(labelled)
    yield Row(
        "Reads that add a label, under a rule that reads labels, against plain ones",
        rates["labelled"] / rates["plain"],
        "{:.1%}",
        must=0.9,
    )
    yield Row(
        "The same when every call is in a new session",
        rates["labelled, new sessions"] / rates["plain, new sessions"],
        "{:.1%}",
    )
    # It may be above 0, since the worker looks for lapsed labels on a schedule.
    yield Row(
        "With no such rules, accesses to the labels' table in 1,000 calls",
        1000 * accesses / plain.audit_rows(READ),
        "{:.2f}",
        must=0.5,
        lower_is_better=True,
    )


def _accesses(ours: Product) -> int:
    time.sleep(STATISTICS_S)
    return int(ours.installation.rows(_ACCESSES)[0][0])


def _require_labels(ours: Product) -> None:
    sessions = "(SELECT DISTINCT session_id FROM audit_callrecord) AS sessions"
    if (labels := ours.count("gateway_sessionlabel")) != (wanted := ours.count(sessions)):
        raise FailedRun(f"{wanted} sessions left {labels} labels.")
