"""A real worker ships the log to a collector behind nginx, and retention waits for it."""

import json
import subprocess
import sys

import pytest

from tests.harness import Installation, Reply, eventually
from tests.harness.fronts import PlainNginx
from tests.harness.installation import ROOT

pytestmark = pytest.mark.slow

# 3 MB of rows from long ago, and one from today.
FILL = """
from audit import partitions
from tests.audit.test_seals import LONG_AGO, CallRecord, add
partitions.create(CallRecord, LONG_AGO.date().replace(day=1))
for _ in range(300):
    add(LONG_AGO, input_args={"note": "x" * 10_000})
add()
"""
CLEAN_UP = "app.tasks['gateway.tidy']()"
SHIPPED = "SELECT last_id FROM audit_cursor WHERE consumer = 'shipping.collector' AND log = 'calls'"


def run(node, code):
    command = [sys.executable, "-c", f"from reach_project.celery import app\n{code}"]
    subprocess.run(command, env=node.env, cwd=ROOT, check=True)
    return [row_id for (row_id,) in node.rows("SELECT id FROM audit_callrecord ORDER BY id")]


def test_a_backlog_passes_nginxs_body_limit_and_only_then_is_dropped(upstream):
    env, accepted = {"REACH_SEARCH_MODEL": "none", "REACH_AUDIT_RETENTION_DAYS": "365"}, []
    upstream.reply(Reply(503))
    with Installation(env) as node, PlainNginx(node.scratch, upstream.url) as nginx:
        node.env["REACH_AUDIT_URL"] = f"https://localhost:{nginx.port}"
        node.env["SSL_CERT_FILE"] = str(node.scratch / "reach" / "server.crt")
        ids = run(node.start_parts(), FILL)
        eventually(lambda: "calls to collector: it answered with status 503" in node.log())
        assert run(node, CLEAN_UP) == ids

        upstream.reply(lambda sent: accepted.extend(sent.body.splitlines()) or Reply())
        eventually(lambda: node.rows(SHIPPED) == [(ids[-1],)])

        assert run(node, CLEAN_UP) == ids[-1:]
        assert "intact" in node.reach("audit", "verify").stderr
    lines = map(json.loads, accepted)
    assert [line["id"] for line in lines if line.get("log") == "calls"] == ids
