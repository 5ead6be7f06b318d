import json
from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from audit.models import Event
from gateway.models import Call
from tests.harness import RESET
from tests.harness.operator_api import Operator
from tests.harness.world import call_id, error


def later(**period):
    return (timezone.now() + timedelta(**period)).isoformat()


def test_a_key_is_shown_once_rotated_and_revoked(world, operator):
    created = operator.post("keys/", agent=world.name, expires_at=later(days=1)).json()
    assert world.get("/tools", key=created["key"]).status_code == 200
    assert created["key"] not in operator.get("keys/", agent=world.name).text
    assert operator.post(f"keys/{created['id']}/revoke/").json()["state"] == "revoked"
    assert world.get("/tools", key=created["key"]).status_code == 401

    operator.post("keys/rotate/", agent=world.name, overlap=0).raise_for_status()
    states = [one["state"] for one in operator.all("keys/", agent=world.name, limit=1)]
    assert states == ["expired", "revoked", "active"]
    assert len(operator.post("keys/revoke-all/", agent=world.name).json()["revoked"]) == 2
    assert {one["state"] for one in operator.all("keys/", agent=world.name)} == {"revoked"}
    for terms in ({"expires_at": later(days=-1)}, {"expires": later(days=1)}, {"agent": "nobody"}):
        assert operator.post("keys/", **{"agent": world.name} | terms).status_code == 400


def test_a_role_is_granted_and_ended(world, operator):
    name = world.read()
    world.agent(roles=[])
    terms = {"agent": world.name, "role": world.name, "reason": "An incident"}
    assert operator.post("grants/", **terms, expires_at=later(days=400)).status_code == 400
    grant = operator.post("grants/", **terms, expires_at=later(hours=1)).json()
    assert grant["granted_by"] == operator.person.username
    assert world.call(name)["code"] == 0
    operator.post(f"grants/{grant['id']}/end/").raise_for_status()
    assert error(world.call(name)) == "DENIED"


def test_a_secret_reaches_its_upstream_and_is_never_read_back(world, operator):
    world.connector(auth={"type": "bearer", "secret": world.name})
    path = f"secrets/{world.name}/"
    recipient = {"connector": world.name, "origin": world.upstream.url}
    assert operator.get(f"{path}recipients/").json() == {"recipients": [recipient]}
    created = operator.post("secrets/", name=world.name, value="first-value")
    assert created.json()["connectors"] == [world.name]
    assert operator.post("secrets/", name=world.name, value="other").status_code == 409

    etag = {"If-Match": created.headers["ETag"]}
    replaced = operator.request("PUT", path, etag, json={"value": "second-value"})
    assert operator.request("PUT", path, etag, json={"value": "third"}).status_code == 412
    world.call(world.read())
    assert world.sent[-1].headers["Authorization"] == "Bearer second-value"
    shown = [created, replaced, operator.get(path), operator.get("secrets/", q=world.name)]
    assert not any("-value" in one.text for one in shown)
    assert operator.delete(path).status_code == 204


def test_people_and_groups_are_managed(world, admin):
    group = {"name": world.name, "permissions": ["view_agent"], "connectors": {"try": [world.name]}}
    created = admin.post("groups/", **group)
    assert created.json()["connectors"] == {
        "read": [],
        "manage": [],
        "approve": [],
        "try": [world.name],
    }
    assert admin.post("groups/", **group).status_code == 409
    assert admin.post("users/", name=world.name, groups=[world.name]).status_code == 201
    assert admin.post("users/", name=world.name.upper()).status_code == 409
    member = Operator(world.gateway, User.objects.get(username=world.name))
    assert member.get("agents/").status_code == 200

    path = f"groups/{world.name}/"
    shown = admin.get(path).json()
    assert shown["members"] == [world.name]
    assert admin.put(path, **shown).json() == shown
    for keys in ({"members": []}, {"permissions": ["add_user"]}, {"connectors": {"read": ["no"]}}):
        assert admin.patch(path, **keys).status_code == 400
    assert admin.patch(path, permissions=[]).json()["connectors"]["try"] == [world.name]
    assert member.get("agents/").status_code == 403
    assert admin.request("DELETE", path, {"If-Match": created.headers["ETag"]}).status_code == 412

    assert admin.patch(f"users/{world.name}/", active=False).json()["groups"] == [world.name]
    assert member.get("me/").status_code == 401
    assert [one["name"] for one in admin.all("users/", group=world.name, active="false")] == [
        world.name
    ]
    assert admin.delete(f"users/{world.name}/").status_code == 405
    assert admin.delete(path).status_code == 204
    assert admin.delete("groups/operators/").status_code == 403


def test_a_token_sets_no_password(world, admin):
    own, password = f"users/{admin.person.username}/", "a long and unusual phrase"
    assert admin.patch(own, password=password).status_code == 403
    assert admin.post("users/", name=world.name, password=password).status_code == 403
    admin.post("users/", name=world.name, superuser=True).raise_for_status()
    assert not User.objects.get(username=world.name).has_usable_password()


def test_a_ticket_is_listed_read_and_approved_once(world):
    waiting = world.call(world.write(sensitive=True), {"password": "hunter2-secret"})
    person, path = world.person("approvers"), f"tickets/{call_id(waiting)}/"
    approver, reader = Operator(world.gateway, person), Operator(world.gateway, person, "read")
    (listed,) = reader.all("tickets/", q=world.name)
    assert listed["requirements"][0]["groups"] == ["approvers"]
    assert "hunter2" not in f"{listed} {reader.get(path).text}"
    assert approver.get(path).json()["arguments"] == {"password": "hunter2-secret"}

    approved = approver.post(f"{path}approve/", comment="Fine").json()
    assert (approved["state"], approved["votes"][0]["by"]) == ("approved", person.username)
    assert world.follow(waiting)["code"] == 0
    assert approver.post(f"{path}reject/").status_code == 409
    assert reader.all("tickets/", q=world.name) == []
    assert len(reader.all("tickets/", q=world.name, show="approved")) == len(world.sent) == 1


def test_a_token_neither_approves_nor_confirms_its_own_persons_call(world):
    world.open_to_people()
    person = world.member("approvers")
    client, own = world.sign_in(person), Operator(world.gateway, person)
    held, mine = world.write(sensitive=True), world.write("mine", approval={"by": "user"})
    for name, status in (held, 403), (mine, 404):
        waiting = world.call(name, key=client)
        assert own.post(f"tickets/{call_id(waiting)}/approve/").status_code == status
    assert world.sent == []


def test_an_unknown_outcome_is_listed_and_settled_once(world, admin):
    world.upstream.reply(RESET)
    unknown = call_id(world.call(world.write()))
    assert [one["id"] for one in admin.all("unknown-outcomes/", q=world.name)] == [unknown]
    assert admin.post(f"calls/{unknown}/resolve/", outcome="maybe").status_code == 400
    assert (
        admin.post(f"calls/{unknown}/resolve/", outcome="succeeded").json()["state"] == "succeeded"
    )
    assert admin.post(f"calls/{unknown}/resolve/", outcome="failed").status_code == 409
    assert Call.objects.get(pk=unknown).state == "succeeded"
    assert admin.get(f"calls/{unknown}/").json()["settled_by"] == admin.person.username


def test_the_call_log_is_filtered_paged_and_exported(world, admin):
    done = [call_id(world.call(world.read())) for _ in range(3)]
    waiting = call_id(world.call(world.write(sensitive=True)))
    listed = admin.all("calls/", agent=world.name, limit=2)
    assert [one["id"] for one in listed] == [waiting, *reversed(done)]
    assert len(admin.all("calls/", agent=world.name, outcome="awaiting_approval")) == 1
    assert admin.get("calls/", since="yesterday").status_code == 400

    exported = admin.get("calls/export/", agent=world.name, finished="true")
    assert [json.loads(line)["call_id"] for line in exported.iter_lines()] == done
    assert "content-length" not in exported.headers
    assert len(admin.get("calls/export/", agent=world.name, format="csv").text.splitlines()) == 5
    assert len(admin.all("events/", actor=admin.person.username, kind="audit.export")) == 2


def test_paging_passes_many_rows_of_one_instant(world, admin):
    subject = f"{world.name} tied"
    row = {"timestamp": timezone.now(), "actor": "test", "action": "test", "subject": subject}
    created = Event.objects.bulk_create(Event(**row) for _ in range(1500))
    listed = admin.all("events/", subject=subject, limit=400)
    assert [one["id"] for one in listed] == [one.pk for one in reversed(created)]
    assert len(admin.get("events/export/", subject=subject).text.splitlines()) == 1500
