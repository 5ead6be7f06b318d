"""Each action is called directly, with no page in front of it, as each kind of actor."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import transaction
from django.utils import timezone

from accounts import groups, people
from accounts.actors import PersonActor
from accounts.team_rights import Right
from acl import actions as acl
from acl.actors import AgentActor
from acl.callers import Caller, TokenRestrictions
from acl.models import Agent, Rule
from approvals import actions as approvals
from approvals.models import Ticket
from approvals.notifications import actions as channels
from approvals.notifications.credentials import Credentials
from approvals.notifications.models import Channel
from audit import export, seals
from audit.models import CallRecord, Event
from gateway import actions as gateway_actions
from gateway import snapshot
from gateway.calls import actions as calls
from gateway.calls.restore_detection import hold_all
from gateway.models import Call
from gateway.remote_agents import actions as remote_agents
from gateway.remote_agents.models import HeldOffer, Route
from registry import actions as registry
from registry.actions import VersionConflict
from registry.models import Capability, Connector, Secret
from runtime.actors import Forbidden
from tests.harness import RESET, TESTER, Upstream
from tests.harness.console import fresh
from tests.harness.world import World, call_id

SUPERUSER = {"superuser"}
OPERATORS = SUPERUSER | {"operator"}
MANAGERS = OPERATORS | {"team manage"}
TEAM = {f"team {right.name.lower()}" for right in Right}
APPROVERS = SUPERUSER | {"approver", "team approve"}


def member(world, *rights):
    """A member of a new team that holds these rights on the world's connector."""
    person = world.person()
    team = person.groups.create(name=person.username)
    groups.set_rights(team, {right: [world.name] for right in rights}, actor=TESTER)
    return person


def agent_actor(world, **restrictions):
    agent = snapshot.load().policy.agents[world.name]
    return AgentActor(Caller(agent, world.key_record.pk, TokenRestrictions(**restrictions)))


def unknown_call(world):
    world.upstream.reply(RESET)
    return call_id(world.call(world.write()))


@pytest.fixture(scope="module")
def scene(gateway):
    """One of each object, and one of each kind of actor. Tests roll their changes back."""
    with Upstream() as upstream:
        world, other = World(gateway, upstream), World(gateway, upstream)
        persons = {
            "superuser": world.person(is_superuser=True),
            "operator": world.person("operators"),
            "approver": world.person("approvers"),
            "auditor": world.person("auditors"),
            **{f"team {right.name.lower()}": member(world, right) for right in Right},
            "other team": member(other, *Right),
            "nobody": world.person(),
            "deactivated": member(world, *Right),
        }
        deactivated = persons["deactivated"]
        deactivated.groups.add(*Group.objects.filter(name__in=groups.BUILT_IN))
        deactivated.is_superuser, deactivated.is_active = True, False
        deactivated.save()
        world.read(description="First")
        agent, end = world.agent(), timezone.now() + timedelta(hours=1)
        world.declare(Route, pattern=f"{world.name}.routed.*", target=world.name)
        offered = f"{world.name}.routed.do"
        channel = world.declare(Channel, name=world.name, type="slack", enabled=False)
        yield SimpleNamespace(
            world=world,
            name=world.name,
            actors={kind: PersonActor(one) for kind, one in persons.items()}
            | {"agent": agent_actor(world), "agent for a tenant": agent_actor(world, tenant="t")},
            connector=world.connector(),
            capability=Capability.objects.get(name=world.read()),
            secret=registry.set_secret(world.name, "value", [world.connector()], actor=TESTER),
            agent=agent,
            end=end,
            grant=acl.grant_role(agent, "extra", end, reason="A test.", actor=TESTER),
            channel=channel,
            offer=HeldOffer.objects.create(name=offered, agent=agent, offer={"name": offered}),
            group=Group.objects.create(name=world.name),
            person=world.person(),
            ticket=call_id(world.call(world.write("held", sensitive=True))),
            finance=call_id(world.call(world.write("named", approval={"groups": [other.name]}))),
            unknown=unknown_call(world),
        )
        HeldOffer.objects.filter(name=offered).delete()
        registry.remove(channel, actor=TESTER)


def save(model, entry, actor, **options):
    return registry.save_entry(model, entry, actor=actor, **{"manifest": None} | options)


def edit(target, actor, **keys):
    return save(type(target), target.entry() | {"description": "Edited"} | keys, actor)


def add_capability(s, actor, **keys):
    return save(Capability, s.capability.entry() | {"name": f"{s.name}.new"} | keys, actor)


def new_connector(s, **keys):
    return s.connector.entry() | {"name": f"{s.name}_new"} | keys


def change_person(s, actor):
    fields = {"email": "", "groups": ["auditors"], "superuser": False, "active": True}
    people.change_person(s.person.username, **fields, password="", actor=actor)


KEY_ENV = {"type": "bearer", "key_env": "SOME_TOKEN"}
# Each action, with the kinds of actor that may do it. All others get `Forbidden`.
ACTIONS = {
    "add a connector": (OPERATORS, lambda s, a: save(Connector, new_connector(s), a)),
    "edit a connector": (MANAGERS, lambda s, a: edit(s.connector, a)),
    "aim a connector": (
        OPERATORS,
        lambda s, a: edit(s.connector, a, base_url=f"{s.world.upstream.url}/other"),
    ),
    "switch a connector off": (
        MANAGERS,
        lambda s, a: registry.switch(fresh(s.connector), on=False, actor=a),
    ),
    "delete a connector": (
        OPERATORS,
        lambda s, a: registry.remove(s.world.connector(name=f"{s.name}_new"), actor=a),
    ),
    "read the host through a manifest's connector": (
        set(),
        lambda s, a: save(Connector, new_connector(s, auth=KEY_ENV), a, manifest="m"),
    ),
    "read the host through a channel": (
        set(),
        lambda s, a: edit(s.channel, a, url_env="SOME_URL"),
    ),
    "add a capability": (MANAGERS, add_capability),
    "add a capability under a foreign name": (
        OPERATORS,
        lambda s, a: add_capability(s, a, name=f"foreign_{s.name}.new"),
    ),
    "edit a capability": (MANAGERS, lambda s, a: edit(s.capability, a)),
    "edit capabilities in bulk": (
        MANAGERS,
        lambda s, a: registry.save_entries(
            Capability,
            [Capability.parse(s.capability.entry() | {"description": "Edited"})],
            actor=a,
            manifest="m",
        ),
    ),
    "roll a capability back": (
        MANAGERS,
        lambda s, a: registry.roll_back(fresh(s.capability), 1, actor=a),
    ),
    "give a capability to a manifest": (
        MANAGERS,
        lambda s, a: registry.set_manifest(Capability, [s.capability], "m", actor=a),
    ),
    "delete a capability": (MANAGERS, lambda s, a: registry.remove(fresh(s.capability), actor=a)),
    "delete capabilities in bulk": (
        MANAGERS,
        lambda s, a: registry.remove_all(Capability, [s.capability], actor=a),
    ),
    "add a secret": (
        MANAGERS,
        lambda s, a: registry.set_secret(f"{s.name}_new", "x", [s.connector], actor=a),
    ),
    "replace a secret": (
        MANAGERS,
        lambda s, a: registry.set_secret(s.name, "x", [s.connector], actor=a),
    ),
    "delete a secret": (MANAGERS, lambda s, a: registry.remove_secret(fresh(s.secret), actor=a)),
    "rotate the master key": (set(), lambda s, a: registry.rotate_master_key("k" * 50, actor=a)),
    "edit an agent": (OPERATORS, lambda s, a: edit(s.agent, a)),
    "add a rule": (
        OPERATORS,
        lambda s, a: save(Rule, {"name": f"{s.name}_new", "role": s.name, "allow": "*"}, a),
    ),
    "create a key": (OPERATORS, lambda s, a: acl.create_key(s.agent, actor=a)),
    "revoke a key": (OPERATORS, lambda s, a: acl.revoke_key(s.world.key_record, actor=a)),
    "rotate keys": (OPERATORS, lambda s, a: acl.rotate_keys(s.agent, timedelta(), actor=a)),
    "reveal a callback secret": (
        OPERATORS,
        lambda s, a: acl.reveal_callback_secret(s.agent, actor=a),
    ),
    "rotate the signing key": (SUPERUSER, lambda s, a: acl.rotate_signing_key(actor=a)),
    "grant a role": (
        OPERATORS,
        lambda s, a: acl.grant_role(s.agent, "more", s.end, reason="A test.", actor=a),
    ),
    "end a grant": (OPERATORS, lambda s, a: acl.end_grant(s.grant, actor=a)),
    "enter a channel's URL": (
        OPERATORS,
        lambda s, a: channels.set_credentials(
            s.channel, Credentials(s.world.upstream.url), actor=a
        ),
    ),
    "test a channel": (OPERATORS, lambda s, a: channels.send_test(s.channel, actor=a)),
    "accept an offer": (OPERATORS, lambda s, a: remote_agents.accept(s.offer.pk, actor=a)),
    "approve a ticket": (APPROVERS, lambda s, a: approvals.decide(s.ticket, approve=True, actor=a)),
    "reject a ticket": (
        APPROVERS,
        lambda s, a: calls.decide(None, s.ticket, approve=False, comment="", actor=a),
    ),
    "approve another group's ticket": (
        SUPERUSER,
        lambda s, a: approvals.decide(s.finance, approve=True, actor=a),
    ),
    "cancel a ticket": (SUPERUSER | {"agent"}, lambda s, a: approvals.cancel(s.ticket, actor=a)),
    "cancel a call": (SUPERUSER | {"agent"}, lambda s, a: calls.cancel(s.ticket, actor=a)),
    "settle a call": (MANAGERS, lambda s, a: calls.resolve(s.unknown, succeeded=True, actor=a)),
    "hold calls after a restore": (set(), lambda s, a: hold_all(actor=a, subject="A test.")),
    "export the seals": (
        SUPERUSER | {"auditor"},
        lambda s, a: list(seals.export(latest=True, actor=a)),
    ),
    "add a person": (
        SUPERUSER,
        lambda s, a: people.create_person(f"{s.name}_new", "correct horse 7", actor=a),
    ),
    "change a person": (SUPERUSER, change_person),
    "add a group": (SUPERUSER, lambda s, a: groups.create_group(f"{s.name}_new", (), actor=a)),
    "give a group permissions": (
        SUPERUSER,
        lambda s, a: groups.set_permissions(s.group, groups.grantable(), actor=a),
    ),
    "give a team rights": (
        SUPERUSER,
        lambda s, a: groups.set_rights(s.group, {Right.READ: [s.name]}, actor=a),
    ),
    "delete a group": (SUPERUSER, lambda s, a: groups.remove_group(fresh(s.group), actor=a)),
    "delete a built-in group": (
        set(),
        lambda s, a: groups.remove_group(Group.objects.get(name="auditors"), actor=a),
    ),
}


def succeeds(action, scene, actor):
    events = Event.objects.filter(actor=actor.name)
    before = events.count()
    try:
        with transaction.atomic():
            action(scene, actor)
            assert events.count() > before, "The event log names the actor."
            transaction.set_rollback(True)
    except Forbidden:
        return False
    return True


@pytest.mark.parametrize("name", ACTIONS)
def test_who_may(scene, name):
    expected, action = ACTIONS[name]
    assert {kind for kind, a in scene.actors.items() if succeeds(action, scene, a)} == expected


@pytest.mark.parametrize(
    ("model", "lookup", "expected"),
    [
        (Connector, "name", OPERATORS | TEAM),
        (Capability, "connector__name", OPERATORS | TEAM),
        (Secret, "name", OPERATORS | TEAM),
        (Call, "connector", OPERATORS | TEAM),
        (CallRecord, "connector", OPERATORS | TEAM | {"auditor"}),
        (Ticket, "connector", APPROVERS | TEAM),
        (Event, "subject", SUPERUSER | {"auditor"}),
        (Agent, "name", OPERATORS),
        (Group, "name", SUPERUSER),
    ],
)
def test_who_sees(scene, model, lookup, expected):
    rows = model.objects.filter(**{lookup: scene.name})
    assert {kind for kind, a in scene.actors.items() if a.restrict(rows).exists()} == expected


@pytest.mark.parametrize(("model", "lookup"), [(CallRecord, "connector"), (Event, "subject")])
def test_an_export_holds_only_the_rows_that_its_actor_sees(scene, model, lookup):
    rows = model.objects.filter(**{lookup: scene.name})
    for kind, actor in scene.actors.items():
        exported = b"".join(export.export(rows, "jsonl", actor=actor))
        assert bool(exported) == actor.restrict(rows).exists(), kind


def test_who_may_try_a_capability(scene):
    def refused(actor):
        options = {"agent": scene.name, "attempt": "1", "actor": actor}
        try:
            gateway_actions.try_capability(snapshot.load(), scene.capability, {}, **options)
        except Forbidden:
            return True

    allowed = OPERATORS | {"team try"}
    assert all(refused(a) for kind, a in scene.actors.items() if kind not in allowed)
    for kind in allowed:
        actor = scene.actors[kind]
        assert scene.name in gateway_actions.trial_agents(
            snapshot.load(), scene.capability, actor=actor
        )


@pytest.mark.parametrize(
    "action",
    [
        lambda one, **options: save(Capability, one.entry(), **options),
        lambda one, **options: registry.roll_back(one, 1, **options),
        lambda one, **options: registry.switch(one, on=False, **options),
        registry.remove,
    ],
    ids=["save", "roll back", "switch", "remove"],
)
def test_an_action_takes_only_the_current_version(world, action):
    seen = Capability.objects.get(name=world.read())
    world.read(description="Someone else's edit")
    for version in (0, 1, 3):
        with pytest.raises(VersionConflict):
            action(seen, actor=TESTER, version=version)
    assert fresh(seen).version == 2
    action(seen, actor=TESTER, version=2)


def test_saving_over_a_deleted_object_is_a_conflict(world):
    seen = Capability.objects.get(name=world.read())
    registry.remove(seen, actor=TESTER)
    with pytest.raises(VersionConflict):
        save(Capability, seen.entry(), TESTER, version=1)


def test_a_team_decides_and_settles_nothing_of_a_deleted_connector_of_the_same_name(world):
    ticket = call_id(world.call(world.write("held", sensitive=True)))
    unknown = unknown_call(world)
    registry.remove_all(Capability, list(world.connector().capabilities.all()), actor=TESTER)
    registry.remove(world.connector(), actor=TESTER)
    world.connector()
    actor = PersonActor(member(world, *Right))
    with pytest.raises(Forbidden):
        calls.resolve(unknown, succeeded=True, actor=actor)
    with pytest.raises(Forbidden):
        approvals.decide(ticket, approve=False, actor=actor)
    calls.resolve(unknown, succeeded=True, actor=PersonActor(world.person("operators")))


def test_a_permission_to_change_does_not_let_a_manager_delete_elsewhere(scene, world):
    person = member(world, Right.MANAGE)
    person.user_permissions.add(Permission.objects.get(codename="change_capability"))
    with pytest.raises(Forbidden):
        registry.remove(fresh(scene.capability), actor=PersonActor(person))


def test_a_change_warns_of_the_waiting_calls_that_it_stops(world):
    world.call(name := world.write(sensitive=True))
    actor, capability = PersonActor(member(world, Right.MANAGE)), Capability.objects.get(name=name)
    [warning] = gateway_actions.remove([capability], actor=actor)
    assert warning.startswith(f"{name}: after this change")
