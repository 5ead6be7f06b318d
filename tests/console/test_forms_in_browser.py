"""Double clicks, pickers and typed secrets, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from acl.models import Grant, Key, Rule
from registry.actions import config_transaction
from registry.models import Capability, Secret
from runtime import keyring
from tests.console.test_browser import browser, fill, log_in, page  # noqa: F401
from tests.harness.console import page as path_of

pytestmark = pytest.mark.slow

# Playwright's own click would wait for the first response.
CLICK_TWICE = """() => new Promise((done) => {
    const button = document.querySelector("#form .button.primary");
    button.click();
    setTimeout(() => { button.click(); done(); }, 450);
})"""


@pytest.fixture
def visit(log_in, world):  # noqa: F811
    tab = log_in("operators")

    def open_path(path):
        tab.goto(f"{world.gateway.url}/admin/{path}")
        return tab

    return open_path


def double_click(tab):
    """The lock keeps the first request unanswered until the second has been sent."""
    with config_transaction():
        tab.evaluate(CLICK_TWICE)


def test_a_double_click_creates_one_key_and_shows_it(visit, world):
    double_click(tab := visit(f"acl/key/add/?agent={world.name}"))
    assert world.get("/tools", tab.locator("#new-key").inner_text()).status_code == 200
    assert Key.objects.filter(agent__name=world.name).count() == 2


def test_a_double_click_grants_one_role_and_reports_success(visit, world):
    tab = visit(f"acl/grant/add/?agent={world.name}")
    fill(tab, {"Role": world.name, "Reason": "An incident"})
    double_click(tab)
    expect(tab.get_by_text("Granted ").first).to_be_visible()
    assert Grant.objects.filter(agent__name=world.name).count() == 1


def test_a_double_click_that_outlasts_the_page_leaves_an_agent_stopped(visit, world):
    tab = visit(path_of(world.agent()))
    tab.get_by_role("button", name="Stop this agent").click()
    tab.get_by_role("button", name="Switch on").hover()
    tab.wait_for_load_state()
    tab.evaluate(
        "addEventListener('submit', (sent) => { window.sent = true; sent.preventDefault(); })"
    )
    tab.mouse.down(click_count=2)
    tab.mouse.up(click_count=2)
    assert tab.evaluate("window.sent") is None


def test_a_picker_adds_a_line(visit, world):
    read, rule = world.read(), Rule.objects.get(name=world.name)
    tab = visit(path_of(rule))
    picker = tab.locator("#id_deny + .line-picker")
    assert picker.evaluate("(box) => box.list.options.length") > 0
    picker.fill(read)
    picker.press("Enter")
    expect(tab.get_by_label("Deny", exact=True)).to_have_value(read)
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_text("Version 2,")).to_be_visible()
    assert world.call(read)["code"] == 403


def test_a_secret_is_not_typed_again_after_an_error(visit, world):
    tab = visit(f"registry/secret/add/?name={world.name}")
    fill(tab, {"Value": " token\n"})
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_placeholder("What you typed is kept.")).to_be_visible()
    tab.get_by_label(world.name, exact=True).check()
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_text("Stored the secret")).to_be_visible()
    assert (
        keyring.current().decrypt(Secret.objects.get(name=world.name).encrypted_value) == b"token"
    )


def test_many_capabilities_get_approval_from_the_list(visit, world):
    names = [world.write("a"), world.write("b")]
    tab = visit(f"registry/capability/?q={world.name}")
    tab.locator("#action-toggle").check()
    tab.locator("select[name=action]").select_option("bulk_edit")
    tab.locator("button[name=index]").click()
    tab.get_by_label("Approval", exact=True).select_option("always")
    tab.get_by_role("button", name="Save").click()
    expect(tab.get_by_text("Capabilities changed: 2.")).to_be_visible()
    assert Capability.objects.filter(name__in=names, asks_approval=True).count() == 2
