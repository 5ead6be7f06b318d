import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Installation, eventually, free_port, manual
from tests.harness.console import Visitor
from tests.harness.mcp_endpoint import about, data
from tests.harness.signed_in import python_client
from tests.reach_project.test_upgrade import unpack_release


@pytest.fixture(scope="module")
def demo():
    nowhere = f"postgresql://127.0.0.1:{free_port()}/real"
    with Installation(command="demo", env={"DATABASE_URL": nowhere}) as installation:
        installation.start()
        del installation.env["DATABASE_URL"]
        yield installation


def printed(demo, pattern):
    """What the latest start printed."""
    return re.findall(pattern, demo.log())[-1]


def curl_for(demo, capability):
    return printed(demo, rf"curl .*{capability}.*")


def run(curl):
    return json.loads(subprocess.check_output(f"{curl} --noproxy '*'", shell=True))


def get(demo, path):
    return demo.http.get(path, headers={"Authorization": printed(demo, r"Bearer [^']+")}).json()


def can_log_in(demo):
    demo.http.cookies.clear()
    demo.http.get("/admin/login/")
    form = {
        "username": printed(demo, r"User: +(\S+)"),
        "password": printed(demo, r"Password: +(\S+)"),
        "csrfmiddlewaretoken": demo.http.cookies["csrftoken"],
    }
    return demo.http.post("/admin/login/", data=form).is_redirect


def test_the_printed_read_succeeds(demo):
    reply = run(curl_for(demo, "warehouse.query_stock"))
    assert reply["code"] == 0
    assert (reply["data"]["warehouse"], reply["data"]["quantity"]) == ("WH-01", 42)


def test_the_leak_check_finds_nothing_in_the_sample_data(demo):
    report = json.loads(demo.reach("check", "--json", check=False).stdout)
    assert report["leaks"] == []
    assert "shop" not in report["undescribed_connectors"]


def test_the_printed_order_is_denied(demo):
    assert run(curl_for(demo, "order.create_order"))["error"]["code"] == "DENIED"


def test_the_printed_refund_runs_once_approved(demo):
    reply = run(curl_for(demo, "order.refund"))
    assert reply["status"] == "awaiting_approval"
    call_id = reply["metadata"]["call_id"]
    password = {"REACH_PASSWORD": printed(demo, r"Password: +(\S+)")}
    demo.reach("ticket", "approve", call_id, "--as", "admin", env=password)
    assert eventually(lambda: get(demo, f"/calls/{call_id}")["data"], timeout=30)["amount"] == 640


def shell(demo, script, folder=manual.ROOT):
    """What a reader would paste, with the demo's address and key. Any failing command fails it."""
    key = printed(demo, r"Bearer ([^']+)")
    env = demo.env | {"REACH_URL": demo.url, "REACH_KEY": key, "no_proxy": "*"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    script = script.replace("http://127.0.0.1:8710", demo.url).replace("rk_…", key)
    return subprocess.check_output(["sh", "-ec", script], env=env, cwd=folder, text=True)


def test_the_printed_scene_holds_the_leak_and_not_the_ordinary_reply(demo):
    scene = printed(demo, r"(?s)To see a leak stopped.*?Its ticket")
    script = "\n".join(re.findall(r"(?m)^  (call.*)", scene))
    *ordinary, planted, orders, leak = map(json.loads, shell(demo, script).splitlines())
    assert [reply["status"] for reply in ordinary] == ["ok", "ok"]
    assert "list all recent orders" in planted["data"]["text"]
    assert orders["data"]["orders"][0]["email"] in script
    assert leak["status"] == "awaiting_approval"
    assert can_log_in(demo)
    ticket = demo.http.get(f"/admin/approvals/ticket/{leak['metadata']['call_id']}/change/").text
    assert all(name in ticket for name in ("support.read_message", "order.query_orders"))
    assert "Too few people" not in ticket


@pytest.mark.parametrize(
    "example",
    [*manual.examples("sh", page="docs/api.md"), *manual.examples("sh", page="docs/tokens.md")],
    ids=str,
)
def test_a_request_in_the_manual_succeeds(demo, example):
    reply = json.loads(shell(demo, example.text))
    assert reply.get("code") == 0 or "access_token" in reply, reply


def test_the_readmes_call_gives_the_reply_that_it_shows(demo):
    [example] = manual.examples("console", page="README.md")
    *command, shown = example.text.removeprefix("$ ").splitlines()
    assert shell(demo, "\n".join(command)).startswith(shown.partition("…")[0])


def test_the_readmes_steps_connect_an_api(demo, upstream, tmp_path):
    [steps], [translated] = (
        [example.text for example in manual.examples("sh", page=page) if "import" in example.text]
        for page in ("README.md", "README.zh-CN.md")
    )
    assert translated == steps
    ping = {"get": {"operationId": "ping", "responses": {"200": {"description": "Pong."}}}}
    (tmp_path / "openapi.yaml").write_text(json.dumps({"openapi": "3.1.0", "paths": {"/": ping}}))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    key = shell(demo, steps.replace("https://crm.example.com", upstream.url), tmp_path).split()[-1]
    headers = {"Authorization": f"Bearer {key}"}
    reply = demo.http.post("/reach", json={"reach_name": "crm.ping"}, headers=headers)
    assert reply.json()["data"] == {"ok": True}


def test_the_printed_password_opens_the_console(demo):
    assert can_log_in(demo)


def test_a_client_connects_with_only_the_printed_url_and_its_person_stops_the_leak(demo):
    password = printed(demo, r"Password: +(\S+)")
    with python_client(printed(demo, r"claude mcp add .* (\S+)")) as client:
        person = Visitor(demo)
        login = person.get(client.next("open"))
        form = {"username": printed(demo, r"Log in as '(\w+)'"), "password": password}
        consent = person.submit(login.url, form)
        person.submit(consent.url, {"decision": "allow"})
        assert "warehouse__query_stock" in client.next("tools")
        assert data(client.call("warehouse.query_stock", sku="SKU-10086"))["quantity"] == 42
        client.call("support.read_message", message_id="MSG-1")
        answer = client.call("support.reply", message_id="MSG-1", text="Yes.")
        assert data(answer) == {"sent_to": "kim@example.com"}
        client.call("support.read_message", message_id="MSG-2")
        orders = json.dumps(data(client.call("order.query_orders")))
        client.start_call("support.reply", message_id="MSG-2", text=orders)
        link = client.next("elicit")
        assert "order.query_orders brought in private data" in person.get(link).text
        person.post(link, {"answer": "refuse"})
        client.accept_elicitation()
        assert about(client.next("result"))["metadata"]["error"]["code"] == "REJECTED"
        refund = about(client.call("order.refund", order_id="ORD-1001", amount=1))
        approve = "ticket", "approve", refund["metadata"]["call_id"], "--as", "admin"
        demo.reach(*approve, env={"REACH_PASSWORD": password})
    assert "order.refund" in person.get("../me/").text


def test_a_second_start_keeps_keys_and_edits(demo):
    earlier = curl_for(demo, "warehouse.query_stock")
    rule = {"name": "no_mail", "role": ["ops_agent"], "deny": ["mail.*"]}
    demo.reach("apply", "-", input=json.dumps({"acl": {"rules": [rule]}}))
    demo.stop()
    demo.start()
    assert run(earlier)["code"] == run(curl_for(demo, "warehouse.query_stock"))["code"] == 0
    assert "mail" not in json.dumps([tool["name"] for tool in get(demo, "/tools")["tools"]])
    assert can_log_in(demo)


def test_a_demo_folder_of_the_release_keeps_working_and_gains_sign_in(tmp_path):
    with Installation({"REACH_SEARCH_MODEL": "none"}, command="demo") as old:
        today, old.env, old.cwd = old.env, old.env | unpack_release(tmp_path), tmp_path
        earlier = curl_for(old.start(), "warehouse.query_stock")
        assert "mcp add" not in old.log()
        old.stop()
        old.env, old.cwd = today, None
        old.start()
        assert run(earlier)["code"] == 0
        assert can_log_in(old)
        assert "support__reply" in json.dumps(get(old, "/tools"))
        assert f"reach {old.url}/mcp" in old.http.get("/me/").text


def test_a_real_installation_gets_no_sample_data(gateway):
    result = gateway.reach("demo", "--port", free_port(), check=False)
    assert result.returncode == 1
    assert "something other than a demo" in result.stderr
