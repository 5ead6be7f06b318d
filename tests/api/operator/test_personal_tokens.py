from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from accounts import groups, tokens
from accounts.actors import PersonActor, TokenActor
from accounts.models import PersonalToken
from api.operator.authentication import holds_valid_token
from audit.masking import mask_text
from audit.models import Event
from runtime.actors import GATEWAY, Forbidden
from runtime.errors import ConfigError
from tests.harness.operator import Operator


@pytest.fixture
def operator(world):
    return Operator(world.gateway, world.person("operators"), "read", "write")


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
