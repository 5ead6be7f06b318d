"""Second factors of local accounts, the lockout, and getting back in."""

import hmac
import re
import secrets
import time
from base64 import b32decode
from concurrent.futures import ThreadPoolExecutor

import pytest
from allauth.mfa.models import Authenticator
from axes.models import AccessAttempt
from django.contrib.auth.models import Group, User
from django.contrib.sessions.backends.db import SessionStore

from accounts import groups, second_factors
from accounts.actors import PersonActor
from accounts.command_line import sign_in
from accounts.logins import MAX_SECOND_FACTOR_FAILURES, SECOND_FACTOR
from accounts.people import create_person, recover
from audit.models import Event
from audit.writer import record_event
from runtime.actors import Forbidden
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.console import Visitor, page, session_of
from tests.harness.world import call_id

pytestmark = pytest.mark.slow

PASSWORD = "correct horse battery"
SECOND_STEP, SECURITY = "login/second-factor/", "../me/security/"


def totp(secret, steps_ahead=0):
    """RFC 6238, written out so that the product's library is not its own judge."""
    step = int(time.time() // 30) + steps_ahead
    digest = hmac.digest(b32decode(secret), step.to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


class Local:
    """A person with a password, in the group `approvers` and in one of their own."""

    def __init__(self, gateway):
        self.gateway, self.name = gateway, f"ann{secrets.token_hex(4)}"
        self.group = Group.objects.create(name=self.name)
        self.person = create_person(self.name, PASSWORD, [self.name, "approvers"], actor=TESTER)

    def require_factor(self):
        groups.set_second_factor(self.group, required=True, actor=TESTER)

    def session(self):
        """A browser that is logged in, without the cost of checking the password."""
        visitor = Visitor(self.gateway)
        visitor.http.cookies.set("sessionid", session_of(self.person), domain="127.0.0.1")
        return visitor

    def enter_password(self, path="login/"):
        visitor = Visitor(self.gateway)
        visitor.last = visitor.submit(path, {"username": self.name, "password": PASSWORD})
        return visitor

    def add_totp(self, visitor=None, path=SECURITY):
        visitor = visitor or self.session()
        self.secret = re.search(r'id="totp-key"[^>]*>(\w+)', visitor.get(path).text)[1]
        self.first_code = totp(self.secret)
        shown = visitor.post(path, {"code": self.first_code}).text
        self.recovery_codes = re.findall(r"\d{4} \d{4} \d{4}", shown)
        return visitor

    def next_code(self):
        return totp(self.secret, 1)


@pytest.fixture
def ann(gateway):
    return Local(gateway)


def is_logged_in(visitor):
    opened = {visitor.get(path).url.path != "/admin/login/" for path in ("", "../me/", SECURITY)}
    assert len(opened) == 1
    return opened.pop()


def edit_session(visitor, change):
    change(session := SessionStore(visitor.http.cookies["sessionid"]))
    session.save()


def test_a_person_with_no_right_in_the_console_lands_on_their_own_page(ann):
    assert ann.enter_password("login/?next=/admin/").last.url.path == "/admin/"
    ann.person.groups.clear()
    assert ann.enter_password("login/?next=/admin/").last.url.path == "/me/"


@pytest.mark.parametrize("path", ["accounts/signup/", "accounts/login/", "accounts/email/"])
def test_allauths_own_pages_are_not_served(gateway, path):
    assert gateway.http.get(f"/{path}").status_code == 404


@pytest.mark.parametrize(
    ("password", "reason"),
    [
        ("xk3", "short"),
        ("password", "common"),
        ("90817263545", "numeric"),
        ("marguerite1", "simil"),
    ],
)
def test_a_password_passes_four_validators(gateway, password, reason):
    with pytest.raises(ConfigError, match=reason):
        create_person("marguerite", password, actor=TESTER)


def test_with_totp_a_password_alone_opens_nothing(ann):
    ann.add_totp()
    visitor = ann.enter_password("login/?next=/me/")
    assert not is_logged_in(visitor)
    assert "code is wrong" in visitor.post(SECOND_STEP, {"code": "密码\0"}).text
    assert visitor.post(SECOND_STEP, {"code": ann.next_code()}).url.path == "/me/"
    events = Event.objects.filter(subject=ann.name, action__startswith="login.").order_by("pk")
    assert [(one.action, one.details["method"]) for one in events][-2:] == [
        ("login.fail", SECOND_FACTOR),
        ("login.succeed", "password, code"),
    ]


def test_adding_a_factor_ends_the_other_sessions(ann):
    other = ann.session()
    assert (is_logged_in(ann.add_totp()), is_logged_in(other)) == (True, False)


def test_a_wrong_code_adds_no_app(ann):
    (visitor := ann.session()).get(SECURITY)
    assert "code is wrong" in visitor.post(SECURITY, {"code": "12345"}).text
    assert not Authenticator.objects.filter(user=ann.person).exists()


@pytest.mark.parametrize(
    "credential", ["{", "[]", "{}", '{"id": 1, "response": {}}', "[" * 9999], ids=len
)
def test_a_malformed_passkey_is_refused(ann, credential):
    (visitor := ann.session()).get(SECURITY)
    assert "was not accepted" in visitor.post(SECURITY, {"credential": credential}).text


def test_a_code_works_once_even_in_two_browsers_at_the_same_moment(ann):
    ann.add_totp()
    visitors = [ann.enter_password() for _ in range(2)]
    assert "code is wrong" in visitors[0].post(SECOND_STEP, {"code": ann.first_code}).text
    form = {"code": ann.next_code()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda visitor: visitor.post(SECOND_STEP, form), visitors))
    assert sorted(map(is_logged_in, visitors)) == [False, True]


def test_a_recovery_code_works_once_and_until_they_are_replaced(ann):
    owner = ann.add_totp()
    first, second, *_ = ann.recovery_codes
    assert sign_in(ann.name, PASSWORD, lambda: first).name == ann.name
    assert "Recovery codes left: 9" in owner.get(SECURITY).text
    visitor = ann.enter_password()
    assert "code is wrong" in visitor.post(SECOND_STEP, {"code": first}).text
    owner.post(SECURITY, {"new_codes": ""})
    assert "code is wrong" in visitor.post(SECOND_STEP, {"code": second}).text


def test_the_secrets_are_stored_encrypted(ann):
    (visitor := ann.session()).get(SECURITY)
    session = SessionStore(visitor.http.cookies["sessionid"]).load()
    ann.add_totp(visitor)
    data = dict(Authenticator.objects.filter(user=ann.person).values_list("type", "data"))
    assert ann.secret not in f"{session}{data}"
    assert not re.fullmatch("[0-9a-f]+", data["recovery_codes"]["seed"])


def test_wrong_codes_lock_a_person_out_although_the_password_is_right(ann):
    ann.add_totp()
    for _ in range(2):
        visitor = ann.enter_password()
        statuses = [visitor.post(SECOND_STEP, {"code": "wrong-c0de"}).status_code for _ in range(3)]
    assert statuses == [200, 429, 429]
    assert visitor.post(SECOND_STEP, {"code": ann.next_code()}).status_code == 429
    assert "wrong-c0de" not in str([*AccessAttempt.objects.values()])


def test_wrong_codes_from_many_addresses_add_up(ann):
    ann.add_totp()
    for number in range(MAX_SECOND_FACTOR_FAILURES):
        record_event(ann.name, "login.fail", ann.name, address=number, method=SECOND_FACTOR)
    assert ann.enter_password().post(SECOND_STEP, {"code": ann.next_code()}).status_code == 429
    recover(ann.person, PASSWORD, actor=TESTER)
    ann.add_totp()
    assert sign_in(ann.name, PASSWORD, ann.next_code).name == ann.name


@pytest.mark.parametrize("event", ["new password", "deactivated", "too late"])
def test_an_unfinished_login_lapses(ann, event):
    ann.add_totp()
    visitor, row = ann.enter_password(), User.objects.filter(pk=ann.person.pk)
    if event == "new password":
        row.update(password="another")
    elif event == "deactivated":
        row.update(is_active=False)
        row.update(is_active=True)
    else:
        edit_session(visitor, lambda session: session["pending_login"].update(started_at=0))
    assert "no longer valid" in visitor.post(SECOND_STEP, {"code": ann.next_code()}).text
    assert not is_logged_in(visitor)


def test_a_required_factor_is_added_before_anything_else_opens(ann, gateway):
    earlier = ann.session()
    Visitor(gateway).become(superuser=True).submit(page(ann.group), {"second_factor": "on"})
    assert Event.objects.get(action="group.update", subject=ann.name).details["after"][
        "second_factor"
    ]
    assert not is_logged_in(earlier)
    with pytest.raises(ConfigError, match="need a second factor"):
        sign_in(ann.name, PASSWORD)
    assert not is_logged_in(visitor := ann.enter_password())
    assert is_logged_in(ann.add_totp(visitor, SECOND_STEP))


def test_a_password_alone_adds_no_factor_beside_another(ann):
    ann.require_factor()
    late = ann.enter_password()
    secret = re.search(r'id="totp-key"[^>]*>(\w+)', late.last.text)[1]
    ann.add_totp(ann.enter_password(), SECOND_STEP)
    assert "code is wrong" in late.post(SECOND_STEP, {"code": totp(secret, 1)}).text


def test_the_last_factor_can_be_removed_only_if_no_group_requires_one(ann):
    visitor = ann.add_totp()
    removal = {"remove": second_factors.factors_of(ann.person).get().pk}
    ann.require_factor()
    assert "Add another first" in visitor.post(SECURITY, removal).text
    ann.person.groups.clear()
    visitor.post(SECURITY, removal)
    assert not Authenticator.objects.filter(user=ann.person).exists()


def test_only_its_owner_removes_a_factor_and_only_soon_after_a_login(ann, gateway):
    visitor = ann.add_totp()
    removal = {"remove": second_factors.factors_of(ann.person).get().pk}
    other = Visitor(gateway).become("operators")
    assert "not yours" in other.post(SECURITY, removal).text
    with pytest.raises(Forbidden):
        second_factors.remove_all(ann.person, actor=PersonActor(other.person))
    edit_session(visitor, lambda session: session.update({"logged_in_at": time.time() - 601}))
    assert visitor.post(SECURITY, removal).status_code == 403
    assert second_factors.factors_of(ann.person).exists()


def test_a_superuser_removes_the_factors_that_a_person_has_lost(ann, gateway):
    ann.add_totp()
    (root := Visitor(gateway).become(superuser=True)).post(page(ann.person), {"remove_factors": ""})
    assert is_logged_in(ann.enter_password())
    assert Event.objects.get(action="second_factor.remove", subject=ann.name).actor == root.name


def test_deciding_a_ticket_at_the_command_line_needs_the_second_factor(ann, world):
    ann.add_totp()
    held = world.call(world.write(sensitive=True))
    command = ["ticket", "approve", call_id(held), "--as", ann.name]
    with pytest.raises(AssertionError, match="Set REACH_LOGIN_CODE"):
        world.gateway.reach_each(command, env={"REACH_PASSWORD": PASSWORD})
    with pytest.raises(ConfigError, match="code is wrong"):
        sign_in(ann.name, PASSWORD, lambda: "12345")
    env = {"REACH_PASSWORD": PASSWORD, "REACH_LOGIN_CODE": ann.next_code()}
    world.gateway.reach_each(command, env=env)
    assert world.follow(held)["code"] == 0


def test_the_command_line_lets_a_locked_out_person_back_in(ann, gateway):
    ann.add_totp()
    User.objects.filter(pk=ann.person.pk).update(is_active=False, password="forgotten")
    AccessAttempt.objects.create(username=ann.name, ip_address="127.0.0.1", failures_since_start=5)
    gateway.reach_each(["user", "recover", ann.name], env={"REACH_PASSWORD": PASSWORD})
    assert is_logged_in(ann.enter_password())
    assert Event.objects.get(action="person.recover", subject=ann.name).actor.startswith("cli:")
