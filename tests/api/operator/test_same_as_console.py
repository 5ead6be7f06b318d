"""Each kind of person tries each thing in the console and through the API, with the same result."""

from datetime import timedelta
from itertools import count

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from accounts.groups import set_rights
from accounts.providers.models import IdentityProvider
from accounts.team_rights import Right
from acl.actions import create_key, grant_role
from acl.models import Agent, Grant, Hook, Key, Rule
from approvals.models import Ticket
from approvals.notifications.models import Channel
from audit.models import CallRecord, Event
from console.navigation import url_of
from gateway.models import Call
from gateway.remote_agents.models import Route
from registry.actions import remove_all, set_secret
from registry.models import Capability, ConfigObject, Connector, Secret
from tests.harness import RESET, TESTER
from tests.harness.console import Visitor, page
from tests.harness.operator_api import Operator
from tests.harness.world import World, call_id

pytestmark = pytest.mark.slow

PATHS = {
    Connector: "connectors",
    Capability: "capabilities",
    Agent: "agents",
    Rule: "rules",
    Route: "routes",
    Channel: "channels",
    Hook: "hooks",
    IdentityProvider: "identity-providers",
    Key: "keys",
    Grant: "grants",
    Secret: "secrets",
    User: "users",
    Group: "groups",
    Ticket: "tickets",
    Call: "unknown-outcomes",
    CallRecord: "calls",
    Event: "events",
}
OF_TEAMS = (Connector, Capability, Secret, Ticket, Call, CallRecord)
# For each kind of person, one thing that they may do and one that they may not.
PEOPLE = {
    "superuser": ("add users", None),
    "operators": ("delete other connectors", "list users"),
    "approvers": ("reject other tickets", "list connectors"),
    "auditors": ("read other calls", "reject own tickets"),
    "nobody": (None, "list calls"),
    Right.READ: ("read own capabilities", "change own capabilities"),
    Right.MANAGE: ("resolve own unknown-outcomes", "read other secrets"),
    Right.APPROVE: ("reject own tickets", "reject other tickets"),
}


class Things:
    """Makes one new thing of any kind, on a world's connector."""

    def __init__(self, world):
        self.world, self.numbers = world, count()

    def entry(self, model):
        world, name = self.world, f"{self.world.name}.n{next(self.numbers)}x"
        url, agent = world.upstream.url, {"agent": world.name}
        return {
            Connector: {"name": name, "base_url": url},
            Capability: {"name": name, "connector": world.name, "endpoint": "/things"},
            Rule: {"name": name, "role": world.name, "allow": "nothing.*"},
            Route: {"name": name, "pattern": f"{name}.*", "target": world.name},
            Channel: {"name": name, "type": "slack", "groups": world.name},
            Hook: {"name": name, "url": url, "stage": "call"},
            IdentityProvider: {"name": name, "issuer": f"{url}/{name}", "client_id": "reach"},
            Secret: {"name": name, "value": "value", "connectors": [world.name]},
            Key: agent,
            Grant: agent | {"role": "extra", "reason": name},
        }.get(model, {"name": name})

    def new(self, model):
        world, entry = self.world, self.entry(model)
        if issubclass(model, ConfigObject):
            return world.declare(model, **entry)
        if model is Secret:
            return set_secret(entry["name"], "value", [self.connector()], actor=TESTER)
        if model is Key:
            return create_key(world.agent(), actor=TESTER)[0]
        if model is Grant:
            return grant_role(world.agent(), "extra", in_an_hour(), reason="x", actor=TESTER)
        if model is User:
            return world.person()
        if model is Group:
            return Group.objects.create(**entry)
        if model is Event:
            return Event.objects.filter(subject=world.name).first()
        world.upstream.reply(RESET)
        name = world.write("held", sensitive=True) if model is Ticket else world.write()
        made = call_id(world.call(name, entry))
        return model.objects.get(**{"call_id" if model is CallRecord else "pk": made})

    def connector(self):
        return Connector.objects.get(name=self.world.name)


def in_an_hour():
    return timezone.now() + timedelta(hours=1)


def key_of(row):
    names = (getattr(row, key, None) for key in ("name", "username", "call_id"))
    return str(next(filter(None, names), row.pk))


class Comparison:
    def __init__(self, gateway, visitor):
        self.visitor, self.operator = visitor, Operator(gateway, visitor.person)
        self.in_console, self.in_api = {}, {}
        visitor.http.follow_redirects = False  # The page that follows a change is not needed.

    def lists(self, model):
        label = f"list {PATHS[model]}"
        self.in_console[label] = self.visitor.get(listing(model)).status_code == 200
        self.in_api[label] = self.operator.get(f"{PATHS[model]}/", limit=1).status_code == 200

    def reads(self, whose, row):
        model, label = type(row), f"read {whose} {PATHS[type(row)]}"
        self.in_console[label] = self.visitor.get(page(row)).status_code == 200
        self.in_api[label] = self.operator.get(path_of(row)).status_code == 200
        if model in OF_TEAMS:
            query = {"id" if model is CallRecord else "q": key_of(row)}
            query |= {"show": "all"} if model is Ticket else {}
            listed = self.operator.get(f"{PATHS[model]}/", **query).json().get("results")
            self.in_api[f"find {label}"] = bool(listed)
            self.in_console[f"find {label}"] = (
                page(row) in self.visitor.get(listing(model), **query).text
            )

    def changes(self, label, make, in_console, in_api):
        """A change was made if the log has a new event of this person's."""
        events, target = Event.objects.filter(actor=self.visitor.name), make()
        for results, attempt in ((self.in_console, in_console), (self.in_api, in_api)):
            target, before = make() if self.in_console.get(label) else target, events.count()
            assert attempt(target).status_code < 500
            results[label] = events.count() > before


def listing(model):
    return url_of(model).removeprefix("/admin/")


def path_of(row):
    return f"{PATHS[type(row)]}/{key_of(row)}/"


def compare_changes(comparison, whose, things, model):
    visitor, operator, path = comparison.visitor, comparison.operator, PATHS[model]

    def on_new(verb, in_console, in_api, make=lambda: things.new(model)):
        comparison.changes(f"{verb} {whose} {path}", make, in_console, in_api)

    def button(verb, data, **body):
        prefix = "calls" if model is Call else path
        on_new(
            verb,
            lambda row: visitor.post(page(row), data),
            lambda row: operator.post(f"{prefix}/{row.pk}/{verb}/", **body),
        )

    if model not in (Ticket, Call):
        form = {User: {"password": "a long and unusual phrase"}, Grant: {"minutes": 60}}
        body = {"expires_at": in_an_hour().isoformat()} if model is Grant else {}
        query = {Channel: "?type=slack", Capability: f"?connector={things.world.name}"}
        add = f"{listing(model)}add/{query.get(model, '')}"
        comparison.changes(
            f"add {path}" if model not in OF_TEAMS else f"add {whose} {path}",
            lambda: things.entry(model),
            lambda entry: visitor.submit(add, entry | form.get(model, {})),
            lambda entry: operator.post(f"{path}/", **entry, **body),
        )
    if issubclass(model, ConfigObject) or model in (Secret, Group):
        on_new(
            "delete",
            lambda row: visitor.post(page(row, "delete"), {"post": "yes"}),
            lambda row: operator.delete(path_of(row)),
        )
    edits = {
        Secret: {"value": "new"},
        User: {"email": "a@example.com"},
        Group: {"second_factor": True},
    }
    if issubclass(model, ConfigObject) or model in edits:
        numbers, send = count(), operator.put if model is Secret else operator.patch

        def edit():
            return edits.get(model) or {"description": f"Edit {next(numbers)}"}

        on_new(
            "change",
            lambda row: visitor.submit(page(row), edit()),
            lambda row: send(path_of(row), **edit()),
            things.connector if model is Connector else lambda: things.new(model),
        )
    if model in (Key, Grant):
        button("revoke" if model is Key else "end", {})
    if model is Ticket:
        button("reject", {"decision": "reject"})
    if model is Call:
        button("resolve", {"outcome": "failed"}, outcome="failed")


@pytest.mark.parametrize("kind", PEOPLE)
def test_the_api_allows_exactly_what_the_console_does(gateway, world, upstream, kind):
    is_team = isinstance(kind, Right)
    groups = [world.name] if is_team else [kind] if kind.endswith("s") else []
    visitor = Visitor(gateway).become(*groups, superuser=kind == "superuser")
    if is_team:
        set_rights(Group.objects.get(name=world.name), {kind: [world.name]}, actor=TESTER)
    comparison = Comparison(gateway, visitor)
    own, other = Things(world), Things(World(gateway, upstream))

    for model in PATHS:
        comparison.lists(model)
        for whose, things in [("other", other), *([("own", own)] if model in OF_TEAMS else [])]:
            comparison.reads(whose, things.connector() if model is Connector else things.new(model))
            if model not in (CallRecord, Event):
                compare_changes(comparison, whose, things, model)
        if model in (Channel, Hook, IdentityProvider):  # Left behind, they would slow other tests.
            remove_all(model, model.objects.filter(name__startswith=other.world.name), actor=TESTER)

    results, (allowed, refused) = comparison.in_api, PEOPLE[kind]
    assert results == comparison.in_console
    assert results[allowed] if allowed else not any(results.values())
    assert not results[refused] if refused else all(results.values())
