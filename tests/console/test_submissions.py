"""A form acts once however often it is sent, and does not overwrite a newer version."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from django.contrib.auth.models import Group
from django.db.models import F
from django.test import Client

from accounts import groups
from accounts.team_rights import Right
from acl.models import Grant, Key
from console.models import Submission
from registry.actions import config_transaction
from tests.accounts.test_second_factors import SECURITY, Local, is_logged_in, totp
from tests.harness import TESTER
from tests.harness.console import Form, Visitor, fresh, page
from tests.manifests.test_importing import DESCRIPTION, stored

GRANT, KEY = "acl/grant/add/", "acl/key/add/"
CONFLICT = "Someone changed this after you opened it."


@pytest.fixture
def root(gateway):
    return Visitor(gateway).become(superuser=True)


def filled(visitor, path, **changes):
    return Form(visitor.get(path).text).values | changes


def grant_form(root, world):
    return filled(root, GRANT, agent=world.name, role=world.name, reason="An incident")


def upload(root, world, description):
    token = {"csrfmiddlewaretoken": root.http.cookies["csrftoken"]}
    files = {"file": ("a.json", json.dumps(description))}
    return root.http.post(page(world.connector(), "reimport"), data=token, files=files)


def key_in(response):
    return re.search(r'id="new-key">([^<]+)', response.text)[1]


def test_a_form_that_arrives_several_times_at_once_acts_once(root, world):
    values = grant_form(root, world)
    with ThreadPoolExecutor() as pool:
        posts = [
            pool.submit(root.http.post, GRANT, data=values, follow_redirects=False) for _ in "abcd"
        ]
    grant = Grant.objects.get(agent__name=world.name)
    assert {post.result().headers["Location"] for post in posts} == {f"/admin/{page(grant)}"}


def test_a_repeat_gets_the_first_message_and_no_error(root, world):
    path = page(world.agent())
    values = filled(root, path, description="New")
    for response in root.post(path, values), root.post(path, values):
        assert f"Saved {world.name}." in response.text
        assert CONFLICT not in response.text


def test_an_import_that_is_applied_twice_acts_once_and_reports_no_error(root, world):
    preview = upload(root, world, DESCRIPTION)
    values = Form(preview.text).values | {"take": "0"}
    for _ in range(2):
        assert "Capabilities imported: 1." in root.post(str(preview.url), values).text
    assert [row.version for row in stored(world).values()] == [1]


@pytest.mark.filterwarnings("ignore:No directory at")
def test_a_repeat_at_another_process_gets_the_same_key(root, world):
    values, here = filled(root, KEY, agent=world.name), Client(SERVER_NAME="localhost")
    here.cookies.load({cookie.name: cookie.value for cookie in root.http.cookies.jar})
    assert key_in(root.post(KEY, values)) == key_in(here.post(f"/admin/{KEY}", values))


def test_a_repeat_gets_the_recovery_codes_and_the_session_that_the_first_made(gateway):
    ann = Local(gateway)
    visitor = ann.session()
    shown = visitor.get(SECURITY).text
    values = {
        "csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="(\w+)', shown)[1],
        "code": totp(re.search(r'id="totp-key"[^>]*>(\w+)', shown)[1]),
    }
    request = visitor.http.build_request("POST", SECURITY, data=values)
    first = visitor.http.send(request)
    visitor.http.cookies.clear()
    assert visitor.http.send(request).text == first.text
    assert re.search(r"\d{4} \d{4} \d{4}", first.text)
    assert is_logged_in(visitor)


def test_the_same_values_in_a_new_form_act_again(root, world):
    for _ in range(2):
        root.post(GRANT, grant_form(root, world))
    assert Grant.objects.filter(agent__name=world.name).count() == 2


def test_a_key_is_shown_to_the_second_click_when_the_browser_left_the_first(root, world):
    values = filled(root, KEY, agent=world.name)
    with config_transaction(), pytest.raises(httpx.ReadTimeout):
        root.http.post(KEY, data=values, timeout=0.5)
    key = key_in(root.post(KEY, values))
    assert world.get("/tools", key).status_code == 200
    assert Key.objects.filter(agent__name=world.name).count() == 2


def test_a_late_repeat_creates_no_key_and_shows_none(root, world):
    values = filled(root, KEY, agent=world.name)
    key = key_in(root.post(KEY, values))
    Submission.objects.update(updated_at=F("updated_at") - timedelta(minutes=1))
    late = root.post(KEY, values).text
    assert "This form was already sent" in late
    assert key not in late
    assert Key.objects.filter(agent__name=world.name).count() == 2


def test_a_form_that_was_refused_can_be_sent_again(root, world):
    values = grant_form(root, world) | {"agent": f"{world.name}_later"}
    assert "agent" in Form(root.post(GRANT, values).text).errors
    agent = world.agent(name=f"{world.name}_later")
    root.post(GRANT, values)
    assert agent.grants.count() == 1


def test_a_line_break_is_stored_as_one_character(root, world):
    root.post(GRANT, grant_form(root, world) | {"reason": "One\r\nTwo"})
    assert Grant.objects.get(agent__name=world.name).reason == "One\nTwo"


def test_an_earlier_form_does_not_reactivate_a_leaver(root, world):
    person = world.person()
    earlier = filled(root, page(person), email="new@example.com")
    root.submit(page(person), {"active": None})
    assert CONFLICT in root.post(page(person), earlier).text
    assert not fresh(person).is_active


def test_an_earlier_form_does_not_give_a_team_back_a_right(root, world):
    team = Group.objects.create(name=world.name)
    groups.set_rights(team, {Right.MANAGE: [world.name]}, actor=TESTER)
    earlier = filled(root, page(team))
    root.submit(page(team), {Right.MANAGE: None})
    assert CONFLICT in root.post(page(team), earlier).text
    assert groups.rights_of(team)[Right.MANAGE] == []


def test_a_new_member_does_not_make_a_groups_form_stale(root, world):
    team = Group.objects.create(name=world.name)
    earlier = filled(root, page(team), second_factor="on")
    member = world.person(world.name)
    assert CONFLICT not in root.post(page(team), earlier).text
    assert groups.requires_second_factor(team)
    assert f"/admin/{page(member)}" in root.get(page(team)).text
