"""People sign in from start to end: real Gitea, real Chromium, and both official MCP clients.

Gitea is the identity provider and the upstream. The gateway is set up only by `reach` commands.
"""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.test_browser import PASSWORD, QUIET
from tests.harness import Installation
from tests.harness.gitea import gitea
from tests.harness.mcp_endpoint import about, data, words
from tests.harness.requirements import require_program
from tests.harness.signed_in import python_client, typescript_client
from tests.harness.world import schema

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}
SETTINGS = {"REACH_SEARCH_MODEL": "none", "REACH_PASSWORD": PASSWORD}


def manifest(forge, team, login_client, connector_client):
    repository = {"owner": "string", "repo": "string"}
    return {
        "identity_providers": [
            {
                "name": "company",
                "issuer": forge.url,
                "client_id": login_client,
                "secret_env": "OIDC_SECRET",
                "groups": {team: ["engineering"]},
            }
        ],
        "agents": [
            {"name": "assistant", "roles": ["employee"], "sign_in": {"groups": ["engineering"]}}
        ],
        "connectors": [
            {
                "name": "gitea",
                "base_url": forge.api_url,
                "auth": {
                    "type": "user_oauth",
                    "authorize_url": forge.authorize_url,
                    "token_url": forge.token_url,
                    "client_id": connector_client,
                    "key_env": "GITEA_CLIENT_SECRET",
                    "scope": "read:repository write:issue",
                },
            }
        ],
        "capabilities": [
            {
                "name": "gitea.get_repository",
                "connector": "gitea",
                "endpoint": "/repos/{owner}/{repo}",
                "input_schema": schema(*repository, **repository),
            },
            {
                "name": "gitea.comment",
                "connector": "gitea",
                "method": "POST",
                "endpoint": "/repos/{owner}/{repo}/issues/{index}/comments",
                "input_schema": schema(
                    *repository, "index", **repository, index="integer", body="string"
                ),
            },
        ],
        "acl": {
            "rules": [
                {"name": "eng", "role": "employee", "groups": ["engineering"], "allow": "gitea.*"}
            ]
        },
    }


@pytest.fixture
def company():
    """Ann and Bob are in one team, which has one issue. Each has a private repository."""
    forge = gitea()
    ann, bob, organisation = forge.user(), forge.user(), forge.organisation()
    forge.team(organisation, "engineering", ann, bob)
    shared = forge.repository(organisation, private=True)
    with Installation(SETTINGS) as site:
        login_client, login_secret = forge.application(f"{site.url}/login/company/callback/")
        client, secret = forge.application(f"{site.url}/me/connect/gitea/callback/")
        site.env.update(OIDC_SECRET=login_secret, GITEA_CLIENT_SECRET=secret)
        site.start().reach_each(
            ("apply", "-"),
            ("user", "create", "root", "--superuser"),
            stdin=json.dumps(manifest(forge, f"{organisation}:engineering", login_client, client)),
        )
        yield SimpleNamespace(
            site=site,
            ann=ann,
            bob=bob,
            private={name: forge.repository(name, private=True) for name in (ann, bob)},
            issue={
                "owner": organisation,
                "repo": shared,
                "index": forge.issue(organisation, shared),
            },
        )


@pytest.fixture
def new_browser():
    """Each call gives a page with its own cookies. A CSP violation fails the test."""
    path, violations = require_program("chromium", "chromium-browser"), []
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=QUIET.split())

        def new_page(**options):
            page = chromium.new_context(locale="en", reduced_motion="reduce", **options).new_page()
            page.on(
                "console", lambda said: "Content Security" in said.text and violations.append(said)
            )
            return page

        yield new_page
    assert violations == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sign_in(page, client, person, client_name):
    page.goto(client.next("open"))
    page.get_by_role("link", name="Log in with company").click()
    gitea().log_in_on(page, person)
    gitea().grant_on(page)
    for text in client_name, "assistant", "127.0.0.1":
        expect(page.locator("main")).to_contain_text(text)
    press(page, "Allow")
    assert {"gitea__comment", "gitea__get_repository"} <= set(client.next("tools"))


def connect_account(page, link):
    page.goto(link)
    expect(page.locator("main")).to_contain_text("assistant")
    press(page, "Connect")
    gitea().grant_on(page)
    expect(page.get_by_role("status")).to_contain_text("gitea is connected")


def deactivate(page, site, person):
    page.goto(f"{site.url}/admin/auth/user/")
    page.locator("[name=username]").fill("root")
    page.locator("[name=password]").fill(PASSWORD)
    page.locator("[name=password]").press("Enter")
    page.get_by_role("link", name=person, exact=True).click()
    page.get_by_label("Active").uncheck()
    press(page, "Save")
    expect(page.get_by_text(f"Saved {person}.")).to_be_visible()


def test_two_people_connect_with_only_the_url_and_act_as_themselves(company, new_browser):
    ann, bob, issue, url = company.ann, company.bob, company.issue, f"{company.site.url}/mcp"
    anns_page, bobs_page = new_browser(), new_browser(viewport=PHONE)
    with ExitStack() as running:
        anns, bobs = (
            running.enter_context(start(url)) for start in (python_client, typescript_client)
        )
        sign_in(anns_page, anns, ann, "Python client")
        sign_in(bobs_page, bobs, bob, "TypeScript client")

        # Ann's client is asked to open the link, and her call then goes on by itself.
        anns.start_call("gitea.comment", **issue, body="From Ann")
        anns_link = anns.next("elicit")
        assert bobs_page.goto(anns_link).status == 403
        connect_account(anns_page, anns_link)
        anns.accept_elicitation()
        assert data(anns.next("result"))["user"]["login"] == ann

        # Bob's client gets the link as text. Ann's account is of no use to him.
        refusal = bobs.call("gitea.comment", **issue, body="Too early")
        assert about(refusal)["metadata"]["error"]["code"] == "CONNECT_REQUIRED"
        connect_account(bobs_page, re.search(r'http://[^\s"]+\w', words(refusal))[0])
        assert not bobs.call("gitea.comment", **issue, body="From Bob").get("isError")
        comments = [(ann, "From Ann"), (bob, "From Bob")]
        assert gitea().comments(*issue.values()) == comments

        for client, own, other in (anns, ann, bob), (bobs, bob, ann):
            mine, theirs = (
                client.call("gitea.get_repository", owner=owner, repo=company.private[owner])
                for owner in (own, other)
            )
            assert (data(mine)["name"], data(mine)["private"]) == (company.private[own], True)
            assert about(theirs)["metadata"]["error"]["details"]["upstream_status"] == 404

        bobs_page.goto(f"{company.site.url}/me/")
        expect(bobs_page.locator("#clients strong")).to_have_text(["TypeScript client"])
        expect(bobs_page.locator("#accounts strong")).to_have_text(["gitea"])
        expect(bobs_page.locator("#calls code")).to_have_count(4)
        assert bobs_page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

        # Bob's token and refresh token are refused, so his client asks for a login, which fails.
        deactivate(new_browser(), company.site, bob)
        bobs.start_call("gitea.comment", **issue, body="After leaving")
        bobs_page.goto(bobs.next("open"))
        bobs_page.get_by_role("link", name="Log in with company").click()
        expect(bobs_page.get_by_role("alert")).to_contain_text("deactivated")
        assert not anns.call("gitea.comment", **issue, body="Still here").get("isError")
        assert gitea().comments(*issue.values()) == [*comments, (ann, "Still here")]
