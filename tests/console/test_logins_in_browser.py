"""Logging in with a real Chromium: through real identity providers, and with a passkey."""

import re
import secrets

import pytest
from django.contrib.auth.models import User
from playwright.sync_api import expect, sync_playwright

from accounts.groups import create_group, set_second_factor
from accounts.people import create_person
from accounts.providers.models import IdentityProvider
from audit.models import Event
from tests.console.test_browser import PASSWORD, QUIET
from tests.harness import TESTER
from tests.harness.gitea import gitea
from tests.harness.identity_providers import OidcProvider, declare, wait_for_check
from tests.harness.requirements import require_program

pytestmark = pytest.mark.slow

AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


@pytest.fixture(scope="module")
def browser():
    path = require_program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


@pytest.fixture
def page(browser, gateway):
    """A script error or a CSP violation fails the test. No request leaves this machine."""
    page, faults = browser.new_page(locale="en", reduced_motion="reduce"), []
    page.route(re.compile(r"^https?://(?!(localhost|127\.0\.0\.1):)"), lambda route: route.abort())
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def callback(world):
    """The redirect URI of a provider that has the world's name."""
    world.open_to_people()
    yield f"{world.gateway.url}/login/{world.name}/callback/"
    IdentityProvider.objects.filter(name=world.name).delete()


def test_a_person_logs_in_through_oidc_provider_and_is_later_refused(
    page, world, callback, tmp_path, request
):
    name, capability = f"kim{secrets.token_hex(4)}", world.read()
    server = OidcProvider(tmp_path, callback)
    server.set_accounts(kim={"preferred_username": name, "groups": ["Staff"]})
    request.addfinalizer(server.stop)
    server.start()
    mapping = {"Staff": [world.name], "Audit": ["auditors"]}
    declare(world.name, server.url, description="Acme", groups=mapping)

    page.goto(world.gateway.url)
    page.get_by_role("link", name="Log in with Acme").click()
    page.locator("[name=login]").fill("kim")
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    expect(page).to_have_url(f"{world.gateway.url}/me/")
    token = world.sign_in(person := User.objects.get(username=name))
    assert world.call(capability, key=token)["code"] == 0

    for claimed, given in (["Audit"], "auditors"), (["Staff"], world.name):
        server.set_accounts(kim={"groups": claimed})
        wait_for_check(person)
        assert person.groups.get().name == given

    server.set_accounts()
    wait_for_check(person)
    assert world.call(capability, key=token)["code"] == 401
    page.reload()
    expect(page.get_by_role("link", name="Log in with Acme")).to_be_visible()


def test_a_person_logs_in_through_gitea_whose_teams_are_groups(page, world, callback):
    server = gitea()
    name, organisation = server.user(), server.organisation()
    team, (client_id, secret) = server.team(organisation, "dev", name), server.application(callback)
    mapping = {f"{organisation}:dev": [world.name]}
    declare(world.name, server.url, secret, client_id=client_id, groups=mapping)

    page.goto(f"{world.gateway.url}/me/")
    page.get_by_role("link", name=f"Log in with {world.name}").click()
    server.log_in_on(page, name)
    server.grant_on(page)
    expect(page).to_have_url(f"{world.gateway.url}/me/")
    world.sign_in(person := User.objects.get(username=name))
    assert (person.email, person.groups.get().name) == (f"{name}@example.com", world.name)

    server.leave_team(team, name)
    wait_for_check(person)
    assert (person.groups.count(), person.client_connections.count()) == (0, 1)
    server.edit_user(name, prohibit_login=True)
    wait_for_check(person)
    assert person.client_connections.count() == 0


def test_a_person_adds_a_required_passkey_and_logs_in_with_it(page, gateway):
    # Browsers refuse passkeys for an IP address.
    name, url = f"ann{secrets.token_hex(4)}", gateway.url.replace("127.0.0.1", "localhost")
    set_second_factor(create_group(name, (), actor=TESTER), required=True, actor=TESTER)
    create_person(name, PASSWORD, [name], actor=TESTER)
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})

    def enter_password():
        page.context.clear_cookies()
        page.goto(f"{url}/me/security/")
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()

    enter_password()
    page.get_by_label("Name", exact=True).fill("Laptop")
    page.get_by_role("button", name="Add a passkey").click()
    page.get_by_role("link", name="Continue").click()
    expect(page.locator("#factors")).to_contain_text("Laptop")

    enter_password()
    with page.expect_request(lambda sent: sent.method == "POST") as used:
        page.get_by_role("button", name="Use a passkey").click()
    expect(page).to_have_url(f"{url}/me/security/")
    login = Event.objects.filter(action="login.succeed", subject=name).latest("pk")
    assert login.details["method"] == "password, passkey"

    enter_password()
    expect(page.get_by_role("button", name="Use a passkey")).to_be_visible()
    token = page.locator("#form [name=csrfmiddlewaretoken]").input_value()
    replayed = used.value.post_data_json | {"csrfmiddlewaretoken": token}
    assert "was not accepted" in page.request.post(page.url, form=replayed).text()

    devtools.send("WebAuthn.clearCredentials", device)
    page.get_by_role("button", name="Use a passkey").click()
    expect(page.get_by_text("The browser gave no passkey.")).to_be_visible()
