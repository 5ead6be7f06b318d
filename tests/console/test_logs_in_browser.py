"""Settling, Try it, seals and time zones, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from audit import seals
from gateway.models import Call
from registry.models import Capability
from tests.audit.test_seals import tamper
from tests.console.test_browser import browser, fill, log_in, page  # noqa: F401
from tests.harness import Reply, eventually
from tests.harness.console import page as path_of
from tests.harness.world import schema

pytestmark = pytest.mark.slow


def open_from_sidebar(tab, name):
    tab.locator("#nav-sidebar-apps").get_by_role("link", name=name).click()


def test_two_clicks_in_one_place_settle_one_call(log_in, world):  # noqa: F811
    world.upstream.reply(Reply(500, json={"error": "Ledger locked"}))
    for order in ("A-1", "A-2"):
        world.call(world.write(), {"order": order})

    tab = log_in("operators")
    open_from_sidebar(tab, "Unknown outcomes")
    expect(tab.get_by_role("button", name="It took effect")).to_have_count(0)
    tab.get_by_role("link", name=world.name).filter(has_text="A-2").click()
    expect(tab.locator(".facts")).to_contain_text("Ledger locked")
    box = tab.get_by_role("button", name="It took effect").bounding_box()
    for _ in range(2):
        tab.mouse.click(box["x"] + 5, box["y"] + 5)
        tab.wait_for_timeout(450)

    expect(tab.get_by_text("Settled by")).to_be_visible()
    calls = Call.objects.filter(agent_name=world.name)
    assert [call.state for call in calls] == ["succeeded", "unknown"]


def test_a_trial_sends_lines_of_text_and_shows_its_reply_once_approved(log_in, world):  # noqa: F811
    world.upstream.reply(Reply(json={"id": "R-77"}))
    name = world.write(sensitive=True, input_schema=schema(body="string", subject={}))
    typed = {"body": "Order #123\n\nThanks", "subject": "Re: hello"}

    tab = log_in("operators")
    tab.goto(f"{world.gateway.url}/admin/{path_of(Capability.objects.get(name=name), 'try')}")
    tab.get_by_label("As the agent").select_option(world.name)
    fill(tab, typed)
    tab.get_by_role("button", name="Send").click()
    expect(tab.locator("#outcome")).to_contain_text("Nothing has been sent")
    world.decide({"metadata": {"call_id": Call.objects.get(capability=name).pk}})

    expect(tab.locator("#outcome .result")).to_contain_text("R-77", timeout=10_000)
    tab.reload()
    expect(tab.locator("#outcome .sent")).to_contain_text(r"Order #123\n\nThanks")
    expect(tab.get_by_label("body", exact=True)).to_have_value(typed["body"])
    assert [request.json for request in world.sent] == [typed]


@pytest.fixture
def edited_row(world):
    world.call(world.read())
    [row] = world.records()
    eventually(lambda: seals.sealed_up_to("calls") >= row.pk)
    tamper("UPDATE {} SET cost = cost + 1 WHERE id = %s", row.pk)
    yield row
    tamper("UPDATE {} SET cost = cost - 1 WHERE id = %s", row.pk)


def test_an_auditor_verifies_the_seals_and_opens_an_edited_row(log_in, edited_row):  # noqa: F811
    tab = log_in("auditors")
    open_from_sidebar(tab, "Seals")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download the latest seals").click()
    tab.get_by_label("Seals kept earlier").set_input_files(download.value.path())
    tab.get_by_role("button", name="Verify now").click()

    expect(tab.locator("#report")).to_contain_text("Finished", timeout=30_000)
    expect(tab.locator("#report h2")).to_contain_text("tampered with")
    tab.get_by_role("link", name=f"Call log row {edited_row.pk} was edited").click()
    expect(tab.get_by_role("alert")).to_contain_text("edited after it was sealed")
