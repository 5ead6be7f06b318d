"""The confirmation page, on a phone in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.approvals.test_confirmation import kim, link, read_labelled, writes  # noqa: F401
from tests.console.test_browser import DISGUISED, browser  # noqa: F401
from tests.console.test_consent_browser import page  # noqa: F401
from tests.harness.console import session_of

pytestmark = pytest.mark.slow


def test_a_person_confirms_on_a_phone_and_sees_the_outcome(world, kim, page):  # noqa: F811
    read_labelled(world, "untrusted", "private")
    world.call(world.send, {"body": DISGUISED})
    cookie = {"name": "sessionid", "value": session_of(kim.person), "url": world.gateway.url}
    page.context.add_cookies([cookie])
    page.set_viewport_size({"width": 360, "height": 740})

    page.goto(f"{world.gateway.url}/me/")
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#arguments")).to_contain_text("U+202E")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Confirm").click()

    expect(page.locator("#ending")).to_contain_text("succeeded")
    assert [request.json for request in writes(world)] == [{"body": DISGUISED}]
