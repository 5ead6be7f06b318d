"""The consent page, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import PASSWORD, browser  # noqa: F401
from tests.harness.mcp_endpoint import spelled
from tests.harness.oauth import ManualClient, PythonClient, query_of, reset_registration_limit

pytestmark = pytest.mark.slow


@pytest.fixture
def page(browser):  # noqa: F811
    reset_registration_limit()
    page, violations = browser.new_page(), []
    page.on(
        "console", lambda said: "Content Security" in said.text and violations.append(said.text)
    )
    yield page
    page.close()
    browser.clear_cookies()
    assert violations == []


@pytest.fixture
def log_in(page, world):
    """Open a URL, and log in as a member on the page that it leads to."""
    world.open_to_people()
    kim = world.member()
    kim.set_password(PASSWORD)
    kim.save()

    def at(url):
        page.goto(url)
        page.locator("#login-form input[type=text]").fill(kim.username)
        page.locator("#login-form input[type=password]").fill(PASSWORD)
        page.keyboard.press("Enter")
        return kim

    return at


def test_a_person_logs_in_chooses_an_agent_and_allows_a_client_on_a_phone(world, page, log_in):
    name, callback = spelled(world.read()), f"{world.upstream.url}/callback"
    second = world.agent(name=f"{world.name}_b", sign_in={"groups": [world.name]})
    hostile = "<img src=x onerror=alert(1)>" + "W" * 72
    page.set_viewport_size({"width": 360, "height": 740})

    def browse(url):
        log_in(url)
        expect(page.locator("#client")).to_have_text(hostile)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_label(second.name).check()
        page.get_by_role("button", name="Allow").click()
        page.wait_for_url(f"{callback}?*")
        return page.url

    url = f"{world.gateway.url}/mcp"
    client = PythonClient(url, browse, client_name=hostile, redirect_uris=[callback])
    assert not client.call(name).get("isError")
    assert second.client_connections.count() == 1


def test_a_bad_request_after_the_login_is_explained_with_a_way_back(world, page, log_in):
    client = ManualClient(world.gateway, redirect_uris=[f"{world.upstream.url}/callback"])
    log_in(client.authorization_url(scope="other.*"))
    expect(page.get_by_role("alert")).to_contain_text("matches nothing")
    page.get_by_role("link", name="Return to 127.0.0.1").click()
    assert query_of(page.url)["error"] == "invalid_scope"
