import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from accounts import groups, second_factors, tokens
from accounts.actors import PersonActor, TokenActor
from accounts.models import PersonalToken
from api.operator.authentication import holds_valid_token
from audit.masking import mask_text
from audit.models import Event
from runtime.actors import GATEWAY, Forbidden
from runtime.errors import ConfigError
from tests.accounts.test_providers import Company
from tests.accounts.test_second_factors import Local
from tests.harness.console import Visitor, page
from tests.harness.identity_providers import age
from tests.harness.operator_api import Operator
from tests.harness.polling import eventually


def test_a_token_acts_as_its_person_and_only_its_digest_is_stored(operator):
    me = operator.get("me/").json()
    assert (me["name"], me["scopes"]) == (operator.person.username, ["read", "write"])
    assert (me["groups"], me["has_host_access"]) == (["operators"], False)
    stored = PersonalToken.objects.filter(pk=me["token_id"]).values().get()
    events = Event.objects.filter(action="token.create", subject=me["name"]).values().get()
    assert stored["last_used_at"]
    assert events["details"]["id"] == me["token_id"]
    assert operator.token[-48:] not in f"{stored} {events}"
    assert holds_valid_token(f"bearer {operator.token}")
    assert not holds_valid_token(f"Bearer {operator.token}0")


def test_keys_and_personal_tokens_each_work_only_at_their_own_endpoints(world, operator):
    refused = operator.request("GET", "me/", {"Authorization": f"Bearer {world.key}"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (401, "UNAUTHENTICATED")
    assert refused.headers["WWW-Authenticate"] == "Bearer"
    assert world.get("/tools", key=operator.token).status_code == 401


def test_an_expired_or_revoked_token_is_refused(operator):
    PersonalToken.objects.filter(pk=operator.row.pk).update(expires_at=timezone.now())
    assert operator.get("me/").json()["error"]["message"] == "This token has expired."
    assert not holds_valid_token(f"Bearer {operator.token}")
    other = Operator(operator.gateway, operator.person)
    tokens.revoke_token(other.row, actor=PersonActor(other.person))
    assert other.get("me/").status_code == 401


def test_a_token_does_not_come_back_with_its_deactivated_person(operator):
    person = User.objects.filter(pk=operator.person.pk)
    person.update(is_active=False)
    with pytest.raises(ConfigError, match="deactivated"):
        tokens.create_token(operator.person, actor=GATEWAY)
    person.update(is_active=True)
    assert operator.get("me/").status_code == 401


def test_a_token_is_made_only_by_its_person_or_on_the_host(world, operator):
    superuser = PersonActor(world.person(is_superuser=True))
    for actor in (TokenActor(operator.row), superuser):
        with pytest.raises(Forbidden):
            tokens.create_token(operator.person, actor=actor)


@pytest.mark.parametrize(
    "terms",
    [
        {"scopes": []},
        {"scopes": ["read", "root"]},
        {"name": "a\0"},
        {"expires_at": timezone.now() - timedelta(days=1)},
    ],
)
def test_bad_terms_are_refused(world, terms):
    with pytest.raises(ConfigError):
        tokens.create_token(world.person(), actor=GATEWAY, **terms)


def test_a_token_made_without_a_second_factor_stops_once_one_is_required(world):
    operator = Operator(world.gateway, world.person(world.name))
    groups.set_second_factor(Group.objects.get(name=world.name), required=True, actor=GATEWAY)
    assert "second factor" in operator.get("me/").json()["error"]["message"]
    with pytest.raises(ConfigError, match="second factor"):
        tokens.create_token(operator.person, actor=GATEWAY)


def test_masking_recognises_a_token(operator):
    assert operator.token[-48:] not in mask_text(f"Try {operator.token} tomorrow")


def test_an_unknown_path_gets_an_error_in_json(operator):
    assert operator.post("me").json()["error"]["code"] == "NOT_FOUND"


def create_on_me(visitor):
    shown = visitor.submit("../me/tokens/", {"name": "Nightly job", "scopes": ["read"]})
    return re.search(r'id="new-token">(\w+)<', shown.text)[1]


def test_a_person_creates_a_token_on_their_page_and_revokes_it(gateway):
    visitor = Visitor(gateway).become("auditors")
    text = create_on_me(visitor)
    (row,) = visitor.person.tokens.all()
    assert (row.name, row.scopes, holds_valid_token(f"Bearer {text}")) == (
        "Nightly job",
        ["read"],
        True,
    )
    home = visitor.get("../me/").text
    assert (row.id in home, text in home) == (True, False)
    Visitor(gateway).become("operators").post("../me/", {"token": row.id})
    assert holds_valid_token(f"Bearer {text}")
    visitor.post("../me/", {"token": row.id})
    assert not holds_valid_token(f"Bearer {text}")


def test_an_old_login_creates_no_token(gateway):
    visitor = Visitor(gateway).become()
    session = SessionStore(visitor.http.cookies["sessionid"])
    session["logged_in_at"] -= 3600
    session.save()
    refused = visitor.post("../me/tokens/", {"name": "a", "days": 1, "scopes": ["read"]})
    assert "log in again" in refused.text
    assert not visitor.person.tokens.exists()


def test_a_token_opens_no_page_and_a_session_no_endpoint(gateway, operator):
    headers = {"Authorization": f"Bearer {operator.token}"}
    assert gateway.http.get("/me/tokens/", headers=headers).is_redirect
    assert Visitor(gateway).become(superuser=True).get("../api/v1/me/").status_code == 401


def test_a_superuser_revokes_a_token_on_the_persons_page(gateway, operator):
    root = Visitor(gateway).become(superuser=True)
    assert operator.row.id in root.get(page(operator.person)).text
    root.post(page(operator.person), {"token": operator.row.id})
    assert operator.get("me/").status_code == 401
    assert (
        Event.objects.get(action="token.revoke", actor=root.name).details["id"] == operator.row.id
    )


def test_a_token_made_with_a_second_factor_works_until_the_factors_are_removed(gateway):
    local = Local(gateway)
    visitor = local.add_totp()
    local.require_factor()
    header = f"Bearer {create_on_me(visitor)}"
    assert holds_valid_token(header)
    second_factors.remove_all(local.person, actor=GATEWAY)
    assert not holds_valid_token(header)


def test_a_provider_is_asked_about_a_tokens_person_and_its_refusal_ends_the_token(world):
    with Company() as company:
        company.join(world).hire(groups=["Platform"])
        company.log_in()
        operator, person = Operator(world.gateway, company.person), company.person
        User.objects.filter(pk=person.pk).update(last_login=timezone.now() - timedelta(days=2))
        assert operator.get("agents/").status_code == 200

        age(person, hours=25)
        assert "identity provider" in operator.get("me/").json()["error"]["message"]
        del company.accounts[company.subject]
        age(person, hours=1)
        eventually(lambda: not person.tokens.exists())
