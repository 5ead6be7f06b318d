"""Each person's job, in a real Chromium.

All are in this module, so that one browser serves them. It cannot last the whole session, because
Playwright holds this thread's event loop meanwhile.
"""

import csv
import json
import secrets
from pathlib import Path
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone
from playwright.sync_api import expect, sync_playwright

from accounts.groups import set_rights
from accounts.people import create_person
from accounts.team_rights import Right
from audit.models import CallRecord, Rollup
from registry.models import Connector
from tests.harness import TESTER, Reply
from tests.harness.console import session_of
from tests.harness.polling import eventually
from tests.harness.requirements import require_program
from tests.harness.world import World, call_id, schema
from tests.manifests.test_importing import DESCRIPTION, stored

pytestmark = pytest.mark.slow

QUIET = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync
    --disable-software-rasterizer --disable-gpu-compositing
"""
HOSTILE = "</textarea><img src=x onerror=alert(1)>{{ 7 * 7 }}"
DISGUISED = "<img src=x onerror=alert(1)></script>{{ 7 * 7 }} pay \u202egpj.exe\u200b " + "W" * 300
FORMULA = "=1+1<img src=x onerror=alert(1)>{{ 7 * 7 }}库存"
PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def browser():
    """One profile, so that the theme's scripts and fonts are fetched and compiled once."""
    path = require_program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=QUIET.split())
        yield chromium.new_context(locale="en", reduced_motion="reduce")


@pytest.fixture
def page(browser, gateway):
    """A script error, dialog, missing asset, CSP violation or foreign request fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(gateway.url) or faults.append(sent))
    page.on("response", lambda reply: reply.status < 400 or faults.append(reply))
    yield page
    page.close()
    browser.clear_cookies()
    assert faults == []


@pytest.fixture
def log_in(page, world):
    def as_member_of(group):
        session = {"name": "sessionid", "value": session_of(world.person(group))}
        page.context.add_cookies([session | {"url": world.gateway.url}])
        page.goto(world.gateway.url)
        return page

    return as_member_of


def start_adding(page, section):
    page.locator("#nav-sidebar-apps").get_by_role("link", name=section).click()
    page.locator("a[title^='Add ']").click()


def fill(page, fields):
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(text)


def save(page):
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Version 1,")).to_be_visible()


def test_an_operator_sets_up_a_tool_that_an_agent_then_calls(log_in, world):
    page, name = log_in("operators"), f"shop_{secrets.token_hex(4)}"

    start_adding(page, "Capabilities")
    fill(page, {"Name": f"{name}.stock", "Description": HOSTILE, "Base URL": world.upstream.url})
    page.locator("summary", has_text="Authentication").click()
    page.get_by_label("Type", exact=True).select_option("bearer")
    fill(page, {"Secret value": "upstream-token", "Endpoint": "/stock/{sku}"})
    fill(page, {"Input schema": "properties: {sku: {type: strng}}"})
    expect(page.locator("#preview .errorlist")).to_contain_text("strng")
    fill(page, {"Input schema": "properties: {sku: {type: string}, note: {type: string}}"})
    expect(page.locator("#preview")).to_contain_text(HOSTILE)
    save(page)
    tool_page = page.url

    start_adding(page, "Rules")
    fill(page, {"Name": name, "Role": name, "Allow": f"{name}.*"})
    save(page)

    start_adding(page, "Agents")
    fill(page, {"Name": name, "Roles": name})
    save(page)
    page.get_by_role("link", name="Create a key").click()
    page.get_by_role("button", name="Create key").click()
    key = page.locator("#new-key").inner_text()

    assert world.call(f"{name}.stock", {"sku": "A-1"}, key=key)["code"] == 0
    [request] = world.sent
    assert request.path == "/stock/A-1"
    assert request.headers["Authorization"] == "Bearer upstream-token"

    page.goto(tool_page)
    world.upstream.reply(Reply(json={"said": HOSTILE}))
    page.get_by_role("link", name="Try it").click()
    page.get_by_label("As the agent").select_option(name)
    fill(page, {"sku": "A-2", "note": HOSTILE})
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#outcome .result")).to_contain_text(HOSTILE)

    page.goto(f"{world.gateway.url}/admin/acl/agent/?q={name}")
    page.get_by_role("link", name=name).click()
    page.get_by_role("button", name="Stop this agent").click()
    expect(page.get_by_role("button", name="Switch on")).to_be_visible()
    assert world.get("/tools", key).status_code == 401


def test_a_team_finds_its_own_calls_and_rolls_back_its_own_tool(log_in, world):
    other = World(world.gateway, world.upstream)
    other.call(other.read())
    world.read(description=HOSTILE)
    world.call(tool := world.read(description="Second"), {"note": HOSTILE})
    team = Group.objects.create(name=world.name)
    set_rights(team, {Right.MANAGE: [world.name]}, actor=TESTER)
    eventually(Rollup.objects.filter(connector=world.name).exists)

    page = log_in(team.name)
    expect(page.locator("#calls .figure")).to_have_text("1")
    page.locator("#calls svg a").click()
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.locator("#nav-sidebar-apps").get_by_role("link", name="Capabilities").click()
    assert other.name not in page.content()
    page.get_by_role("link", name=tool).click()
    page.get_by_role("link", name="Versions").click()
    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_label("Description", exact=True)).to_have_value(HOSTILE)


def test_the_api_docs_work_under_the_content_security_policy(page, gateway):
    reply = page.goto(f"{gateway.url}/docs")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    page.locator(".opblock-summary", has_text="/execute").click()
    expect(page.get_by_role("button", name="Try it out")).to_be_visible()


def test_an_approved_call_reaches_the_upstream_exactly_once(log_in, world):
    note = "<img src=x onerror=alert(1)>{{ 7 * 7 }}"
    described = schema(note={"type": "string", "description": note})
    refund = world.write(approval={"groups": world.name}, input_schema=described, description=note)
    reply = world.call(refund, {"note": note})

    page = log_in(world.name)
    page.get_by_role("link", name=refund).click()
    expect(page.locator("#arguments .value")).to_have_text(note)
    assert world.sent == []
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Approved.")).to_be_visible()

    assert world.follow(reply)["code"] == 0
    page.reload()
    expect(page.locator("#ending")).to_contain_text("The call was sent, and succeeded.")
    assert [request.json for request in world.sent] == [{"note": note}]


def test_an_approver_on_a_phone_sees_a_ticket_arrive_decides_it_and_sees_the_outcome(log_in, world):
    described = schema(note={"type": "string", "title": DISGUISED, "description": DISGUISED})
    refund = world.write(
        approval={"groups": world.name, "quorum": 2}, input_schema=described, description=DISGUISED
    )
    page = log_in(world.name)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{world.gateway.url}/admin/approvals/ticket/")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()

    reply = world.call(refund, {"note": DISGUISED}, metadata={"user_hint": "<b>li</b>"})
    page.get_by_role("link", name=refund).click()

    shown = DISGUISED.replace("\u202e", "U+202E").replace("\u200b", "U+200B")
    expect(page.locator("#arguments .value")).to_have_text(shown)
    assert page.locator("#arguments .value").bounding_box()["width"] < 375
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_label("Comment").fill("Checked.")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("it needs someone else too")).to_be_visible()
    assert world.sent == []

    world.decide(reply, person=world.person(world.name))
    expect(page.locator("#ending")).to_contain_text("sent, and succeeded", timeout=10_000)
    assert world.follow(reply)["metadata"]["approvals"][0]["comment"] == "Checked."
    assert [request.json for request in world.sent] == [{"note": DISGUISED}]


def nested(world, parent, name):
    columns = {"attempts": 1, "cost": 0, "duration_ms": 5, "approvers": [], "status": "ok"}
    return CallRecord.objects.create(
        **columns,
        timestamp=timezone.now(),
        call_id=uuid4(),
        parent_call_id=parent,
        trace_id=world.name,
        agent_name=world.name,
        tool_name=name,
    ).call_id


def test_an_auditor_follows_a_trace_exports_it_and_reads_what_changed(log_in, world):
    metadata = {"trace_id": world.name, "user_hint": FORMULA}
    world.upstream.reply(Reply(503), Reply())
    world.call(read := world.read(), {"note": FORMULA + "\u202e"}, metadata=metadata)
    waiting = world.call(world.write(sensitive=True), metadata=metadata)
    world.decide(waiting, comment=FORMULA)
    world.follow(waiting)
    world.call("forbidden.thing", metadata=metadata)
    nested(world, nested(world, call_id(waiting), "child"), "grandchild")
    world.read(description=FORMULA)

    page = log_in("auditors")
    page.locator("#nav-sidebar-apps").get_by_role("link", name="Call log").click()
    page.get_by_label("User", exact=True).fill(FORMULA)
    page.get_by_label("Capability", exact=True).fill(read)
    page.get_by_role("button", name="Filter").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    [row] = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert row["user_id"] == "'" + FORMULA

    page.get_by_role("link", name="Timeline").click()
    steps = page.locator(".timeline > li")
    expect(steps.locator(".link")).to_contain_text([read, "write", "child", "grandchild", "thing"])
    expect(steps.nth(0)).to_contain_text(f"Rule {world.name} · 2 attempts")
    expect(steps.nth(1).locator(".decision").last).to_contain_text(FORMULA)
    expect(steps.nth(3).locator(".level")).to_have_count(2)
    page.get_by_role("link", name=read).click()
    expect(page.locator(".facts code").last).to_contain_text(FORMULA + "U+202E")

    page.locator("#nav-sidebar-apps").get_by_role("link", name="Event log").click()
    page.get_by_label("Show").select_option("configuration")
    page.get_by_label("Subject").fill(read)
    page.get_by_role("button", name="Filter").click()
    page.locator("#result_list tbody a").first.click()
    expect(page.locator("#changed tbody tr > *")).to_have_text(["description", "", f'"{FORMULA}"'])


def test_an_operator_uploads_a_description_and_ticks_one_operation(log_in, world):
    page, connector = log_in("operators"), Connector.objects.get(name=world.name)
    page.goto(f"{world.gateway.url}/admin/registry/connector/{connector.pk}/change/")
    page.get_by_role("link", name="Import operations").click()
    upload = {"name": "a.json", "mimeType": "text/json", "buffer": json.dumps(DESCRIPTION).encode()}
    page.get_by_label("File").set_input_files(upload)
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("link", name="None").click()
    page.wait_for_url(lambda url: "only=" in url)
    page.get_by_label(f"{world.name}.list_orders").check()
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_text("Capabilities imported: 1.")).to_be_visible()
    assert list(stored(world)) == ["list_orders"]


def test_an_approver_switches_to_chinese_logs_in_and_decides_in_the_dark(page, world):
    reply = world.call(refund := world.write(approval={"groups": world.name}))
    person = create_person(world.name, PASSWORD, [world.name], actor=TESTER)
    page.emulate_media(color_scheme="dark")
    page.goto(world.gateway.url)
    page.get_by_role("button", name="简体中文").click()
    page.get_by_label("用户名").fill(person.username)
    page.locator("[name=password]").fill(PASSWORD)
    page.get_by_role("button", name="登录").click()

    page.goto(f"{world.gateway.url}/admin/approvals/ticket/{call_id(reply)}/change/")
    expect(page.locator("html.dark .headline")).to_contain_text(f"请求执行 {refund} 待审批")
    page.get_by_label("审批意见").fill("金额不对")
    page.get_by_role("button", name="驳回").click()
    expect(page.locator("#ending")).to_contain_text("已驳回 调用未发送。")
    assert "金额不对" in json.dumps(world.follow(reply), ensure_ascii=False)

    page.get_by_text("unfold_more").click()
    page.get_by_role("button", name="English").click()
    expect(page.locator("#ending")).to_contain_text("The call was never sent.")
