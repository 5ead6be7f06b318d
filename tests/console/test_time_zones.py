"""Times are in the zone of the person's browser."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import browser, fill  # noqa: F401
from tests.harness.console import Visitor, session_of

pytestmark = pytest.mark.slow

LOG = "audit/callrecord/"


@pytest.mark.parametrize(
    ("zone", "expected"),
    [("Asia/Shanghai", "08:00:30"), ("Asia/Calcutta", "05:30:30"), ("../No", "00:00:30")],
)
def test_a_linked_time_fills_the_filter_in_the_persons_zone(gateway, zone, expected):
    auditor = Visitor(gateway).become("auditors")
    auditor.http.cookies.set("time_zone", zone)
    assert f'value="2026-01-31T{expected}"' in auditor.get(LOG, since="2026-01-31T00:00:30Z").text
    for extreme in ("0001-01-01T00:00", "9999-12-31T23:59Z"):
        assert auditor.get(LOG, since=extreme).status_code == 200


def test_times_are_shown_and_typed_in_the_browsers_zone(browser, world):  # noqa: F811
    world.call(world.read())
    local = world.records()[0].timestamp.astimezone(ZoneInfo("Asia/Tokyo"))
    with browser.browser.new_context(timezone_id="Asia/Tokyo", locale="en") as context:
        session = {"name": "sessionid", "value": session_of(world.person("auditors"))}
        context.add_cookies([session | {"url": world.gateway.url}])
        tab = context.new_page()
        tab.goto(f"{world.gateway.url}/admin/audit/callrecord/?agent={world.name}")
        expect(tab.get_by_role("search")).to_contain_text("Asia/Tokyo")

        minute, until = "%Y-%m-%dT%H:%M", local + timedelta(minutes=1)
        fill(tab, {"From this time": f"{local:{minute}}", "Before this time": f"{until:{minute}}"})
        tab.get_by_role("button", name="Filter").click()
        tab.wait_for_url(lambda url: "until=2" in url)
        expect(tab.locator("#result_list")).to_contain_text(f"{local:%Y-%m-%d %H:%M:%S} JST")
