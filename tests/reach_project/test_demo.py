import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import Installation, eventually, free_port, manual
from tests.harness.console import Visitor
from tests.harness.mcp_endpoint import about, data
from tests.harness.python_examples import ORDINARY, Special, promised_output
from tests.harness.scripted_model import ScriptedModel
from tests.harness.signed_in import python_client
from tests.reach_project.test_upgrade import unpack_release

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo():
    nowhere = f"postgresql://127.0.0.1:{free_port()}/real"
    # The manual's examples search, and the default model would be downloaded for that.
    env = {"DATABASE_URL": nowhere, "REACH_SEARCH_MODEL": "none"}
    with Installation(command="demo", env=env) as installation:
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


def approve(demo, call_id):
    password = {"REACH_PASSWORD": printed(demo, r"Password: +(\S+)")}
    demo.reach("ticket", "approve", call_id, "--as", "admin", env=password)


def allow_as_employee(demo, authorization_url):
    """Log in and allow a client. Returns the person's browser."""
    person = Visitor(demo)
    form = {
        "username": printed(demo, r"Log in as '(\w+)'"),
        "password": printed(demo, r"Password: +(\S+)"),
    }
    consent = person.submit(person.get(authorization_url).url, form)
    person.submit(consent.url, {"decision": "allow"})
    return person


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
    approve(demo, call_id)
    assert eventually(lambda: get(demo, f"/calls/{call_id}")["data"], timeout=30)["amount"] == 640


def readers_environment(demo):
    key = printed(demo, r"Bearer ([^']+)")
    env = demo.env | {"REACH_URL": demo.url, "REACH_KEY": key, "no_proxy": "*"}
    return env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}


def shell(demo, script, folder=manual.ROOT):
    """What a reader would paste, with the demo's address and key. Any failing command fails it."""
    env = readers_environment(demo)
    script = script.replace("http://127.0.0.1:8710", demo.url).replace("rk_…", env["REACH_KEY"])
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
    [
        *manual.examples("sh", page="docs/build-agents.md"),
        *manual.examples("sh", page="docs/reference/api.md"),
    ],
    ids=str,
)
def test_a_request_in_the_manual_succeeds(demo, example):
    reply = json.loads(shell(demo, example.text))
    assert reply.get("code") == 0 or any(map(reply.get, ("access_token", "tools", "capabilities")))


@contextmanager
def running(demo, example, **variables):
    """Run a Python example in its own process. Its errors are part of its output."""
    program = example.text.replace("http://127.0.0.1:8710", demo.url)
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program],
        env=readers_environment(demo) | variables,
        cwd=demo.scratch,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, example):
    """The rest of its output. It must succeed, and print what its comments promise."""
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 0, output
    assert set(promised_output(example)) <= set(output.splitlines())
    return output


@pytest.mark.parametrize("example", ORDINARY, ids=str)
def test_a_python_example_runs(demo, example):
    with running(demo, example) as process:
        finish(process, example)


def test_the_python_example_of_a_model_loop_answers_from_a_tool(demo, upstream):
    def script():
        [stock] = yield [("warehouse__query_stock", {"sku": "SKU-10086"})]
        return stock

    example = Special.MODEL_LOOP.example
    upstream.reply(ScriptedModel(script()))
    with running(demo, example, OPENAI_BASE_URL=upstream.url, OPENAI_API_KEY="unused") as process:
        assert "Two-person tent" in finish(process, example)


def test_the_python_example_of_waiting_ends_once_approved(demo):
    example = Special.APPROVAL.example
    with running(demo, example) as process:
        first_line = process.stdout.readline()
        assert first_line.startswith("Waiting"), first_line + finish(process, example)
        approve(demo, first_line.split()[-1])
        finish(process, example)


def test_the_python_example_of_signing_in_makes_its_call(demo):
    example = Special.SIGN_IN.example
    # The client prints the URL too, so its browser can be a command that does nothing.
    with running(demo, example, BROWSER="true") as process:
        first_line = process.stdout.readline()
        assert demo.url in first_line, first_line + finish(process, example)
        allow_as_employee(demo, first_line.split()[-1])
        assert "Two-person tent" in finish(process, example)


def test_the_python_example_of_a_published_function_serves_another_agent(demo):
    def create_event(**payload):
        body = {"reach_name": "calendar.create_event", "payload": payload}
        headers = {"Authorization": printed(demo, r"Bearer [^']+")}
        return demo.http.post("/reach", json=body, headers=headers).json()

    example = Special.PUBLISHED_FUNCTION.example
    [manifest] = manual.examples("yaml", page=example.page)
    _, key = demo.reach_each(["apply", "-"], ["key", "create", "cal_agent"], stdin=manifest.text)
    with running(demo, example, REACH_KEY=key.strip()) as process:
        created = eventually(lambda: create_event(title="Review").get("data"), timeout=30)
        assert created["title"] == "Review"
        assert "eight hours" in json.dumps(create_event(title="Retreat", minutes=600))
        process.terminate()
        finish(process, example)


def test_the_readmes_call_gives_the_reply_that_it_shows(demo):
    [example] = manual.examples("console", page="README.md")
    *command, shown = example.text.removeprefix("$ ").splitlines()
    assert shell(demo, "\n".join(command)).startswith(shown.partition("…")[0])


def test_the_printed_password_opens_the_console(demo):
    assert can_log_in(demo)


def test_a_client_connects_with_only_the_printed_url_and_its_person_stops_the_leak(demo):
    with python_client(printed(demo, r"claude mcp add .* (\S+)")) as client:
        person = allow_as_employee(demo, client.next("open"))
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
        approve(demo, refund["metadata"]["call_id"])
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
