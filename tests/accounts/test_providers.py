"""Logging in through an identity provider, and what happens to a person afterwards."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count

import pytest
from axes.models import AccessAttempt
from cryptography.hazmat.primitives.asymmetric import ec
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.backends.db import SessionStore
from django.db import connection
from django.utils import timezone
from jwt.utils import to_base64url_uint

from accounts.actors import PersonActor
from accounts.people import create_person
from accounts.providers import checks
from accounts.providers.actions import link, set_client_secret, unlink
from accounts.providers.models import Identity, IdentityProvider, Outage, ProviderSecret
from acl.models import Agent, Allowance
from approvals.models import Ticket
from approvals.quorum import policy_shortfall, ticket_shortfall
from audit.models import Event
from manifests.apply import ManifestRun
from manifests.layout import export
from registry import actions
from registry.models import Connector
from runtime.actors import Forbidden
from runtime.errors import ConfigError
from runtime.models import Installation
from tests.harness import RESET, TESTER, Reply
from tests.harness.console import Form, Visitor, page
from tests.harness.identity_providers import SECRET, StandIn, age, declare, wait_for_check
from tests.harness.polling import eventually
from tests.harness.world import call_id

PASSWORD = "correct horse battery"
DISCOVERY = "/.well-known/openid-configuration"


class Company(StandIn):
    """A provider whose group Staff may sign in as the world's agent."""

    def join(self, world):
        self.world, self.name = world, world.name
        world.open_to_people()
        self.capability = world.read()
        self.provider = self.declare()
        return self

    def declare(self, **keys):
        groups = {"Staff": [self.name], "Platform": "operators"}
        return declare(self.name, **{"issuer": self.url, "groups": groups} | keys)

    def hire(self, **claims):
        self.subject = secrets.token_hex(8)
        name = f"kim{secrets.token_hex(4)}"
        self.accounts[self.subject] = {"preferred_username": name, "groups": ["Staff"]} | claims
        return self.accounts[self.subject]

    def start(self, visitor, **query):
        """Go as far as the provider's answer, and return the URL that it sends back to."""
        url = f"{self.world.gateway.url}/login/{self.name}/"
        there = visitor.http.get(url, params=query, follow_redirects=False).headers["Location"]
        return visitor.http.get(there, follow_redirects=False).next_request.url

    def log_in(self, **query):
        self.browser = Visitor(self.world.gateway)
        return self.browser.http.get(f"{self.world.gateway.url}/login/{self.name}/", params=query)

    @property
    def person(self):
        return User.objects.get(identity__issuer=self.url, identity__subject=self.subject)

    def connect(self, **claims):
        """A new person with a browser session and a client."""
        self.hire(**claims)
        self.log_in()
        self.token = self.world.sign_in(self.person)
        return self.person

    def client_works(self):
        return self.world.call(self.capability, key=self.token)["code"] == 0

    def session_works(self):
        return is_logged_in(self.browser)

    def wait_for_outage(self, person):
        age(person, minutes=50)
        return eventually(lambda: Outage.objects.filter(provider=self.provider).first())


@pytest.fixture
def company(world):
    with Company() as server:
        yield server.join(world)
    IdentityProvider.objects.filter(name__startswith=world.name).delete()


@pytest.fixture
def root(gateway):
    return Visitor(gateway).become(superuser=True)


def is_logged_in(visitor):
    return visitor.get("../me/").url.path == "/me/"


def groups_of(person):
    return sorted(person.groups.values_list("name", flat=True))


def local_account(*groups, **options):
    return create_person(f"ann{secrets.token_hex(4)}", PASSWORD, groups, actor=TESTER, **options)


# Logging in


def test_a_first_login_makes_an_account_with_only_the_mapped_groups(company):
    claims = company.hire(groups=["Staff", "auditors"], email="kim@example.com")
    generation = Installation.objects.get().generation
    assert company.log_in().url.path == "/me/"
    person = company.person
    assert (person.username, person.email) == (claims["preferred_username"], "kim@example.com")
    assert groups_of(person) == [company.name]
    assert not person.has_usable_password()
    assert Installation.objects.get().generation == generation
    login = Event.objects.get(action="login.succeed", subject=person.username)
    assert login.details["method"] == f"provider {company.name}"


@pytest.mark.parametrize(
    ("asked", "path"),
    [("", "/admin/"), ("/me/security/", "/me/security/"), ("//localhost:1/", "/admin/")],
)
def test_a_login_returns_only_to_a_page_of_this_site(company, asked, path):
    company.hire(groups=["Platform"])
    assert company.log_in(next=asked).url == company.world.gateway.url + path


def test_a_later_login_keeps_the_name_and_reads_the_groups_again(company):
    person = company.connect()
    person.groups.add(Group.objects.get(name="auditors"))
    company.accounts[company.subject] |= {"preferred_username": "other", "groups": "Platform"}
    company.log_in()
    assert (company.person.pk, company.person.username) == (person.pk, person.username)
    assert groups_of(person) == ["auditors", "operators"]
    assert not company.client_works()


def test_a_name_or_an_address_never_joins_an_existing_account(company):
    local = local_account(email="ann@example.com", superuser=True)
    company.hire(preferred_username=local.username.upper(), email=local.email)
    company.log_in()
    assert company.person.username.startswith(f"{local.username}-")
    assert not company.person.is_superuser


def test_the_name_of_a_deleted_account_is_not_given_again(company):
    name = (gone := company.world.person()).username
    gone.delete()
    assert company.connect(preferred_username=name).username.startswith(f"{name}-")


@pytest.mark.parametrize(
    ("name", "stem"), [("gateway", "gateway-"), ("张伟", "user-"), ("a\0b", "user-"), (7, "user-")]
)
def test_an_unusable_name_is_replaced(company, name, stem):
    assert company.connect(preferred_username=name, email="no\0").username.startswith(stem)


def test_a_changed_issuer_hands_over_no_account_and_gets_no_secret(company):
    person = company.connect()
    with StandIn() as other:
        other.subject, other.accounts = company.subject, company.accounts
        company.declare(issuer=other.url, secret=None)
        assert not company.client_works()
        assert (company.log_in().status_code, other.requests) == (503, [])
        company.declare(issuer=other.url)
        company.log_in()
        assert Identity.objects.get(issuer=other.url).person != person
    company.declare()
    assert company.client_works()


def test_a_deactivated_person_cannot_log_in(company):
    User.objects.filter(pk=company.connect().pk).update(is_active=False)
    assert company.log_in().status_code == 403
    assert Event.objects.filter(action="login.fail", subject=company.person.username).exists()


@pytest.mark.parametrize(("password", "expected"), [(PASSWORD, (429, False)), (None, (200, True))])
def test_a_lockout_holds_at_a_provider_only_for_those_with_a_password(company, password, expected):
    (person := company.connect()).set_password(password)
    person.save()
    pair = {"username": person.username, "ip_address": "127.0.0.1"}
    AccessAttempt.objects.create(**pair, failures_since_start=5)
    assert (company.log_in().status_code, company.session_works()) == expected


def test_a_state_works_once_and_only_in_the_browser_that_got_it(company, gateway):
    company.hire()
    kim, other = Visitor(gateway), Visitor(gateway)
    back = company.start(kim)
    assert "no longer valid" in other.http.get(back).text
    assert not is_logged_in(other)
    assert kim.http.get(back).url.path == "/me/"
    assert kim.http.get(back).status_code == 400


def test_an_expired_state_is_refused(company, gateway):
    company.hire()
    back = company.start(kim := Visitor(gateway))
    session = SessionStore(kim.http.cookies["sessionid"])
    for stashed in session["socialaccount_states"].values():
        stashed[1] -= 601
    session.save()
    assert (kim.http.get(back).status_code, is_logged_in(kim)) == (400, False)


def test_a_state_is_refused_by_another_provider(company, gateway):
    declare(f"{company.name}2", company.url)
    company.hire()
    back = company.start(kim := Visitor(gateway))
    assert kim.http.get(back.copy_with(path=f"/login/{company.name}2/callback/")).status_code == 400


def test_the_code_of_another_login_is_refused(company, gateway):
    company.hire()
    theirs, back = company.start(Visitor(gateway)), company.start(kim := Visitor(gateway))
    reply = kim.http.get(back.copy_set_param("code", theirs.params["code"]))
    assert ("did not log you in" in reply.text, is_logged_in(kim)) == (True, False)
    assert not Outage.objects.filter(provider=company.provider).exists()


@pytest.mark.parametrize("extra", [("iss", "https://other.example"), ("error", "access_denied")])
def test_an_error_or_another_issuer_in_the_answer_is_refused(company, gateway, extra):
    company.hire()
    back = company.start(kim := Visitor(gateway))
    assert kim.http.get(back.copy_set_param(*extra)).status_code == 400
    assert company.sent_to("/token") == []


def test_failed_returns_are_audited_up_to_a_limit_and_lock_nobody_out(company, gateway):
    url = f"{gateway.url}/login/{company.name}/callback/?state=guess&code=c0de"
    assert {Visitor(gateway).http.get(url).status_code for _ in range(7)} == {400}
    failures = Event.objects.filter(action="login.fail", details__method__endswith=company.name)
    assert failures.count() == 5
    assert "c0de" not in str([*AccessAttempt.objects.values()])
    company.connect()
    assert company.session_works()


@pytest.mark.parametrize(
    "fault",
    [
        {"id_claims": {"iss": "https://other.example"}},
        {"id_claims": {"aud": "another"}},
        {"id_claims": {"aud": ["reach", "another"], "azp": "another"}},
        {"id_claims": {"exp": 1}},
        {"id_claims": {"nonce": "another"}},
        {"id_claims": {"sub": ""}},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"metadata": {"issuer": "https://other.example"}},
        {"metadata": {"authorization_endpoint": "javascript:void(0)"}},
        {"faults": {"/userinfo": Reply(json={"sub": "another"})}},
        {"faults": {"/token": Reply(json={"access_token": "a"})}},
        {"faults": {"/token": Reply(body="<html>")}},
        {"faults": {"/keys": Reply(json={"keys": [7]})}},
        {"faults": {DISCOVERY: Reply(json=[])}},
        {"faults": {DISCOVERY: RESET}},
    ],
    ids=lambda fault: str(fault)[:60] if "key" not in fault else "key",
)
def test_a_bad_answer_logs_nobody_in_and_is_reported(company, fault):
    company.hire()
    vars(company).update(fault)
    assert (company.log_in().status_code, company.session_works()) == (503, False)
    assert not Identity.objects.filter(issuer=company.url).exists()
    assert Outage.objects.filter(provider=company.provider).exists()


def test_a_provider_whose_clock_is_ahead_is_accepted(company):
    company.id_claims = {"iat": int(time.time()) + 30}
    company.connect()
    assert company.session_works()


def test_a_key_whose_leading_zero_is_left_out_is_accepted(company):
    keys = (ec.derive_private_key(number, ec.SECP256R1()) for number in count(1))
    company.key = next(key for key in keys if key.public_key().public_numbers().x < 2**248)
    point = company.key.public_key().public_numbers()
    short = {name: to_base64url_uint(getattr(point, name)).decode() for name in "xy"}
    published = {"kty": "EC", "crv": "P-256", "kid": "k"} | short
    company.faults = {"/keys": Reply(json={"keys": [published]})}
    company.connect()
    assert company.session_works()


def test_no_secret_or_token_is_stored_in_clear(company):
    company.connect()
    tables = Identity, ProviderSecret, Event
    stored = str([[*table.objects.values()] for table in tables]) + company.world.gateway.log()
    assert [secret for secret in (SECRET, *company.grants) if secret in stored] == []


# Checks by the worker


def test_the_worker_reads_the_groups_again_with_each_new_refresh_token(company):
    person = company.connect()
    for claimed, works in ([], False), (["Staff"], True):
        company.accounts[company.subject]["groups"] = claimed
        wait_for_check(person)
        assert company.client_works() == works


def test_a_refusal_ends_clients_sessions_and_allowances(company):
    person, named = company.connect(), {"name": company.name}
    agent, connector = Agent.objects.get(**named), Connector.objects.get(**named)
    Allowance.objects.create(person=person, agent=agent, connector=connector)
    claims = company.accounts.pop(company.subject)
    wait_for_check(person)
    assert (company.client_works(), company.session_works()) == (False, False)
    assert (groups_of(person), person.allowances.count()) == ([], 0)
    assert Event.objects.filter(action="person.refuse", subject=person.username).exists()

    company.accounts[company.subject] = claims
    company.log_in()
    assert (company.client_works(), company.session_works()) == (False, True)


@pytest.mark.parametrize(
    "faults",
    [
        {"/token": Reply(503, {"error": "invalid_grant"})},
        {"/token": Reply(429, {"error": "slow_down"})},
        {"/token": Reply(403, body="Blocked")},
        {"/token": RESET},
        {"/userinfo": Reply(500)},  # The refresh token has been replaced by then.
        {"/userinfo": Reply(403, body="Blocked")},
        {"/userinfo": Reply(body="Back soon", headers={"Content-Type": "text/html"})},
    ],
    ids=["503", "429", "403", "reset", "userinfo", "firewall", "maintenance page"],
)
def test_a_short_outage_locks_nobody_out(company, faults):
    person = company.connect()
    company.faults = faults
    company.wait_for_outage(person)
    assert (company.client_works(), company.session_works()) == (True, True)
    company.faults = {}
    wait_for_check(person)
    eventually(lambda: not Outage.objects.filter(provider=company.provider).exists())
    assert company.client_works()


def test_a_wrong_client_secret_is_an_outage_that_the_console_explains(company, root):
    person = company.connect()
    set_client_secret(company.provider, "wrong", actor=TESTER)
    company.wait_for_outage(person)
    assert company.client_works()
    for path in page(company.provider), "providers/identityprovider/":
        assert "The provider refused the client id or secret." in root.get(path).text


def test_a_refresh_token_is_not_sent_as_another_client(company):
    person = company.connect()
    company.declare(client_id="another")
    assert "client id has changed" in company.wait_for_outage(person).problem
    assert (len(company.sent_to("/token")), company.client_works()) == (1, True)


def test_a_day_without_an_answer_pauses_a_person_until_they_log_in(company):
    person = company.connect()
    assert company.client_works()
    age(person, hours=24)
    assert checks.claim_due(10) == []
    assert (company.client_works(), company.session_works()) == (False, False)
    company.log_in()
    assert company.client_works()


def test_without_a_refresh_token_a_login_lasts_a_day_and_the_console_says_so(company, root):
    company.gives_refresh_tokens = False
    age(person := company.connect(), hours=23)
    assert (checks.claim_due(10), company.client_works()) == ([], True)
    assert "gave no refresh token: 1." in root.get(page(company.provider)).text
    age(person, hours=24)
    assert not company.client_works()


def test_a_person_who_holds_nothing_is_not_asked_about(company):
    person = company.connect()
    person.client_connections.all().delete()
    User.objects.filter(pk=person.pk).update(last_login=timezone.now() - timedelta(hours=13))
    age(person, hours=2)
    assert (checks.claim_due(10), len(company.sent_to("/token"))) == ([], 1)
    company.world.sign_in(person)
    eventually(lambda: len(company.sent_to("/userinfo")) == 2)


def test_workers_that_run_at_once_send_a_refresh_token_once(company):
    person = company.connect()
    company.token_delay = 0.2
    then = age(person, minutes=50)

    def work(_number):
        for identity in checks.claim_due(10):
            checks.check(identity)
        connection.close()

    with ThreadPoolExecutor(6) as workers:
        list(workers.map(work, range(6)))
    eventually(lambda: Identity.objects.filter(person=person, confirmed_at__gt=then).exists())
    assert len(company.sent_to("/token")) == 2


def test_the_refusal_of_a_token_that_a_login_has_replaced_ends_nothing(company):
    claimed = company.connect().identity
    company.grants.clear()
    company.log_in()
    checks.check(claimed)
    assert (company.client_works(), company.session_works()) == (True, True)


# Changing a provider


def test_a_changed_mapping_holds_from_the_next_call(company):
    person = company.connect()
    assert company.client_works()
    company.declare(groups={"Staff": ["auditors"]})
    assert (groups_of(person), company.client_works()) == (["auditors"], False)


def test_switching_a_provider_off_pauses_its_people(company):
    company.connect()
    assert company.client_works()
    actions.switch(company.provider, on=False, actor=TESTER)
    assert (company.client_works(), company.session_works()) == (False, False)
    assert company.log_in().status_code == 404
    actions.switch(company.provider, on=True, actor=TESTER)
    assert company.client_works()


def test_accounts_outlive_their_provider(company):
    person = company.connect()
    actions.remove(company.provider, actor=TESTER)
    assert (groups_of(person), company.client_works()) == ([], False)
    company.declare()
    company.log_in()
    assert (company.person, company.client_works()) == (person, True)


def test_only_a_superuser_sees_or_changes_providers(company, gateway):
    visitor = Visitor(gateway).become("operators")
    visitor.person.user_permissions.set(Permission.objects.all())
    actor, provider = PersonActor(visitor.person), company.provider
    for change in (
        lambda: actions.save_entry(IdentityProvider, provider.entry(), actor=actor, manifest="m"),
        lambda: actions.switch(provider, on=False, actor=actor),
        lambda: actions.remove(provider, actor=actor),
        lambda: set_client_secret(provider, "mine", actor=actor),
        lambda: link(visitor.person, provider, "subject", actor=actor),
        lambda: unlink(visitor.person, actor=actor),
    ):
        with pytest.raises(Forbidden):
            change()
    assert visitor.get(page(provider)).status_code == 403


def test_a_superuser_sets_up_a_provider_in_the_console(company, root):
    actions.remove(company.provider, actor=TESTER)
    fields = {"name": company.name, "issuer": company.url, "client_id": "reach", "secret": SECRET}
    saved = root.submit("providers/identityprovider/add/", fields | {"groups": "Staff: auditors"})
    assert f"/login/{company.name}/callback/" in saved.text
    assert "s3cret" not in saved.text
    assert groups_of(company.connect()) == ["auditors"]
    assert f"Log in with {company.name}" in Visitor(company.world.gateway).get("login/").text


def test_the_console_cannot_move_a_provider_whose_secret_is_in_the_environment(company, root):
    path = page(company.declare(secret_env="OIDC_TEST_SECRET", secret=None))
    moved = root.submit(path, {"issuer": "https://other.example"})
    assert (moved.status_code, list(Form(moved.text).errors)) == (403, ["issuer"])
    assert "Saved" in root.submit(path, {"groups": "Staff: auditors"}).text
    company.hire()
    company.log_in()
    assert "OIDC_TEST_SECRET is not set" in root.get(path).text


def test_a_manifest_lists_providers_and_the_secret_comes_from_the_environment(
    company, tmp_path, monkeypatch
):
    person = company.connect()
    ProviderSecret.objects.filter(provider=company.provider).delete()
    (manifest := tmp_path / "people.yaml").write_text(f"""
        identity_providers:
          - name: {company.name}
            issuer: {company.url}
            client_id: reach
            secret_env: OIDC_TEST_SECRET
            groups: {{Platform: [operators]}}
    """)
    ManifestRun([manifest], TESTER).apply(keep=lambda plan: True)
    assert b"secret_env: OIDC_TEST_SECRET" in export()
    monkeypatch.setenv("OIDC_TEST_SECRET", SECRET)
    company.accounts[company.subject]["groups"] = ["Platform"]
    checks.check_now(person)
    assert groups_of(person) == ["operators"]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"issuer": "http://login.example.com"}, "https://"),
        ({"issuer": f"https://login.example.com{DISCOVERY}"}, "issuer alone"),
        ({"client_secret": "x"}, "secret_env"),
        ({"scope": "profile"}, "openid"),
        ({"groups": {"Staff": ["two words"]}}, "letters"),
    ],
)
def test_a_mistake_in_an_entry_is_explained(keys, advice):
    entry = {"name": "company", "issuer": "https://login.example.com", "client_id": "reach"}
    with pytest.raises(ConfigError, match=advice):
        IdentityProvider.parse(entry | keys)


# Linking


def test_a_superuser_links_a_person_who_has_already_logged_in(company, root):
    first, local = company.connect(), local_account("auditors")
    assert company.subject in root.get(page(first)).text
    root.submit(page(local, "link"), {"provider": company.provider.pk, "subject": company.subject})
    assert not User.objects.get(pk=first.pk).is_active
    assert not company.client_works()
    company.log_in()
    assert (company.person, groups_of(local)) == (local, ["auditors", company.name])

    root.post(page(local), {"unlink": ""})
    assert (groups_of(local), company.session_works()) == (["auditors"], False)


def test_the_command_line_links_lists_and_unlinks(company, gateway):
    name = local_account().username
    _, listed, _ = gateway.reach_each(
        ["user", "link", name, company.name, "subject-7"],
        ["user", "list"],
        ["user", "unlink", name],
    )
    assert [name, "active", "-", company.url, "subject-7"] in map(str.split, listed.splitlines())
    assert not Identity.objects.filter(issuer=company.url).exists()


@pytest.mark.parametrize("event", ["left a group", "refused", "paused", "switched off"])
def test_a_password_never_brings_back_groups_that_the_provider_no_longer_gives(company, event):
    local, claims = local_account("auditors"), company.hire()
    link(local, company.provider, company.subject, actor=TESTER)
    company.log_in()
    {
        "left a group": claims["groups"].clear,
        "refused": company.accounts.clear,
        "paused": lambda: age(local, hours=25),
        "switched off": lambda: actions.switch(company.provider, on=False, actor=TESTER),
    }[event]()
    ann = Visitor(company.world.gateway)
    ann.submit("login/", {"username": local.username, "password": PASSWORD})
    assert (is_logged_in(ann), groups_of(local)) == (True, ["auditors"])


def test_a_provider_is_no_way_around_the_second_factor_of_a_local_account(company, root):
    root.submit(page(Group.objects.get(name=company.name)), {"second_factor": "on"})
    company.connect()
    assert company.session_works()
    company.hire()
    link(local_account(), company.provider, company.subject, actor=TESTER)
    assert "Add a second factor" in company.log_in().text
    assert not company.session_works()


# Accounts that share a mail address


def test_accounts_that_share_an_address_approve_once(world):
    address = f"{world.name}@example.com"
    held = world.call(world.write(approval={"groups": [world.name], "quorum": 2}))
    world.decide(held, person=world.member(email=address))
    with pytest.raises(ConfigError, match="already approved"):
        world.decide(held, person=world.member(email=address.upper()))
    assert ticket_shortfall(Ticket.objects.get(pk=call_id(held))).people == 1
    assert policy_shortfall([world.name], 2, world.name).people == 1
    assert world.decide(held, person=world.member()).state == "approved"


def test_nobody_approves_their_own_call_from_another_account(world):
    address = f"{world.name}@example.com"
    world.open_to_people()
    token = world.sign_in(world.member(email=address))
    held = world.call(world.write(sensitive=True), key=token)
    with pytest.raises(Forbidden, match="on your behalf"):
        world.decide(held, person=world.person("approvers", email=address))
