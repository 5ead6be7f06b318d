"""Metrics, spans and logs, from two web processes and a worker."""

import json
import subprocess

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Installation, Reply, Upstream, eventually, free_port
from tests.harness.installation import ROOT
from tests.harness.requirements import require_program
from tests.harness.world import ANYTHING, call_id

pytestmark = pytest.mark.slow

MONITORING = ROOT / "deploy" / "monitoring"
TOKEN = {"Authorization": "Bearer scrape"}
TRACE, PARENT = "ab" * 16, "cd" * 8


class Watched:
    def __init__(self, site, upstream, receiver):
        self.site, self.upstream, self.receiver = site, upstream, receiver
        upstream.reply(lambda request: Reply(500 if request.path == "/broken" else 200))
        entry = {"connector": "up", "endpoint": "/", "input_schema": ANYTHING}
        broken = entry | {"connector": "down", "endpoint": "/broken", "method": "POST"}
        manifest = {
            "connectors": [
                {"name": "up", "base_url": upstream.url},
                {"name": "down", "base_url": upstream.url, "breaker": {"failures": 1}},
            ],
            "capabilities": [
                entry | {"name": "ok.read"},
                entry | {"name": "ok.sensitive", "sensitive": True},
                broken | {"name": "ok.broken"},
            ],
            "agents": [{"name": "bot", "roles": "bot"}],
            "acl": {"rules": [{"name": "all", "role": "bot", "allow": "ok.*"}]},
        }
        site.reach("apply", "-", input=json.dumps(manifest))
        self.key = site.reach("key", "create", "bot").stdout.strip()

    def call(self, name, headers=None, **fields):
        # A new connection each time, so that both web processes get calls.
        headers = {"Authorization": f"Bearer {self.key}", "Connection": "close", **(headers or {})}
        body = {"reach_name": name, **fields}
        return self.site.http.post("/reach", json=body, headers=headers).json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(
            self.site.http.get("/metrics", headers=TOKEN).text
        )
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def spans(self, trace_id):
        exports = [ExportTraceServiceRequest.FromString(r.body) for r in self.receiver.requests]
        scopes = (s for e in exports for r in e.resource_spans for s in r.scope_spans)
        return [span for scope in scopes for span in scope.spans if span.trace_id.hex() == trace_id]


@pytest.fixture(scope="module")
def watched():
    with Upstream() as upstream, Upstream() as receiver:
        receiver.reply(Reply(body=b""))
        environment = {
            "REACH_METRICS_TOKEN": "scrape",
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }
        with Installation(environment) as site:
            site.server.args += ("--workers", 2)
            yield Watched(site.start(), upstream, receiver)


def test_metrics_need_their_token_and_are_off_without_one(watched, gateway):
    assert watched.site.http.get("/metrics").status_code == 401
    assert gateway.http.get("/metrics", headers={"Authorization": "Bearer"}).status_code == 401


def test_calls_are_counted_across_processes_under_bounded_labels(watched):
    for n in range(20):
        watched.call("ok.read"), watched.call(f"made.up_{n}")
    watched.call("ok.sensitive")

    eventually(lambda: watched.metric("reach_calls_total", error_code="DENIED") == 20)
    assert watched.metric("reach_calls_total", connector="up", status="ok") == 20
    assert watched.metric("reach_call_duration_seconds_bucket", connector="up", le="+Inf") == 20
    assert watched.metric("reach_waiting_calls", on="approval") == 1
    assert watched.metric("reach_oldest_wait_seconds", on="approval") > 0
    assert "made" not in watched.site.http.get("/metrics", headers=TOKEN).text


def test_trouble_shows_in_the_metrics_and_in_a_log_line_with_the_calls_ids(watched):
    reply = watched.call("ok.broken", trace_id="t-1")

    eventually(lambda: watched.metric("reach_breaker_open", connector="down") == 1)
    assert watched.metric("reach_waiting_calls", on="settlement") == 1
    lines = [json.loads(line) for line in watched.site.log().splitlines() if "unknown" in line]
    assert [(line["call_id"], line["trace_id"]) for line in lines] == [(call_id(reply), "t-1")]


def test_spans_join_the_callers_trace_and_the_upstreams_and_hold_no_arguments(watched):
    traceparent = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    watched.call("ok.read", traceparent, payload={"note": "private"})

    eventually(lambda: any(span.name.startswith("call") for span in watched.spans(TRACE)))

    spans = {span.name: span for span in watched.spans(TRACE)}
    assert spans.keys() >= {"authorise", "validate", "limits", "upstream", "audit"}
    assert spans["call ok.read"].parent_span_id.hex() == PARENT
    assert spans["upstream"].parent_span_id == spans["call ok.read"].span_id
    passed_on = watched.upstream.requests[-1].headers["traceparent"]
    assert passed_on.split("-")[1:3] == [TRACE, spans["upstream"].span_id.hex()]
    assert "private" not in str(spans)


def test_a_queued_calls_spans_carry_the_trace_id_of_its_reply(watched):
    trace_id = watched.call("ok.read", expects_response=False)["metadata"]["trace_id"]
    assert eventually(lambda: {"store", "upstream"} <= {s.name for s in watched.spans(trace_id)})


def test_a_real_prometheus_scrapes_and_takes_the_alerts_and_the_dashboard(watched, tmp_path):
    scrape = {
        "job_name": "reach",
        "scrape_interval": "1s",
        "authorization": {"credentials": "scrape"},
        "static_configs": [{"targets": [f"127.0.0.1:{watched.site.port}"]}],
    }
    config = {"scrape_configs": [scrape], "rule_files": [str(MONITORING / "alerts.yml")]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    for name in ("ok.read", "ok.broken", "denied"):
        watched.call(name)

    def has_data(expression):
        try:
            url = f"http://{address}/api/v1/query"
            answer = httpx.get(url, params={"query": expression}, trust_env=False)
        except httpx.TransportError:
            return False
        return answer.is_success and answer.json()["data"]["result"]

    with subprocess.Popen(
        [require_program("prometheus"), *options], stderr=subprocess.DEVNULL
    ) as server:
        try:
            for panel in panels:
                assert eventually(lambda p=panel: has_data(p["targets"][0]["expr"]), timeout=30)
        finally:
            server.kill()


def test_a_call_that_succeeds_logs_nothing(watched):
    before = watched.site.log()
    assert (watched.call("ok.read")["code"], watched.site.log()) == (0, before)
