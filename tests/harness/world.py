"""A test's own corner of the shared installation: one connector, one agent, one rule."""

import secrets

from django.contrib.auth.models import Group, User
from django.db.models import Q
from django.db.models.functions import Now

from accounts.actors import PersonActor
from acl.actions import create_key
from acl.models import Agent, Hook, Rule
from acl.sign_in.models import ClientConnection
from acl.sign_in.tokens import access_token
from acl.signing import Signer
from approvals.actions import decide
from audit.models import CallRecord
from gateway.models import Call
from gateway.remote_agents.models import Route
from registry import actions
from registry.models import Capability, Connector
from tests.harness import TESTER

ANYTHING = {"type": "object", "additionalProperties": True}


def schema(*required, **properties):
    """An input schema from `name="type"` or `name={...}`."""
    return {
        "type": "object",
        "properties": {n: {"type": p} if isinstance(p, str) else p for n, p in properties.items()},
        "required": list(required),
    }


class World:
    """Its connector, agent, role and rule all have its `name`; the rule allows `name.*`."""

    def __init__(self, gateway, upstream):
        self.gateway, self.upstream = gateway, upstream
        self.name = f"w{secrets.token_hex(5)}"
        self.connector()
        self.rule(allow=[f"{self.name}.*"])
        self.key_record, self.key = create_key(self.agent(), actor=TESTER)

    def declare(self, model, **entry):
        return actions.save_entry(model, entry, actor=TESTER, manifest="").target

    def remove(self):
        """Delete its entries and expire its waiting calls, which would slow later tests down."""
        own = Q(name__startswith=self.name)
        with actions.config_transaction():
            # The locks keep the gateway from adding a row that refers to one that is being deleted.
            for model in (Connector, Capability, Agent):
                list(model.objects.filter(own).select_for_update().values_list("pk"))
            Rule.objects.filter(own | Q(hook__name__startswith=self.name)).delete()
            Capability.objects.filter(own | Q(connector__name__startswith=self.name)).delete()
            for model in (Route, Hook, Agent, Connector):
                model.objects.filter(own).delete()
            actions.record_change(TESTER, "test.end", self.name)
        Call.objects.filter(agent_name__startswith=self.name, finished_at=None).update(
            start_by=Now()
        )

    def connector(self, **keys):
        return self.declare(Connector, **{"name": self.name, "base_url": self.upstream.url} | keys)

    def agent(self, **keys):
        return self.declare(Agent, **{"name": self.name, "roles": [self.name]} | keys)

    def rule(self, suffix="", **keys):
        return self.declare(Rule, **{"name": self.name + suffix, "role": [self.name]} | keys)

    def read(self, name="read", **keys):
        """Declare a capability, and give its whole name."""
        entry = {"connector": self.name, "endpoint": "/things", "input_schema": ANYTHING} | keys
        return self.declare(Capability, name=f"{self.name}.{name}", **entry).name

    def write(self, name="write", **keys):
        return self.read(name, **{"method": "POST"} | keys)

    def other_key(self, **keys):
        """The key of a second agent with the same role."""
        return create_key(self.agent(name=f"{self.name}_other", **keys), actor=TESTER)[1]

    def ask_token(self, **form):
        client = {"client_id": self.name, "client_secret": self.key}
        form = {"grant_type": "client_credentials", **client, **form}
        return self.gateway.http.post("/oauth/token", data=form)

    def token(self, **form):
        return self.ask_token(**form).raise_for_status().json()["access_token"]

    def request(self, method, path, key=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {key or self.key}", **(headers or {})}
        return self.gateway.http.request(method, path, headers=headers, **options)

    def get(self, path, /, key=None, **params):
        return self.request("GET", path, key, params=params)

    def call(self, name, payload=None, /, key=None, path="/reach", **fields):
        """The reply's JSON, once it is seen to have the one shape."""
        body = {"reach_name": name, "payload": payload, **fields}
        return shaped(self.request("POST", path, key, json=body))

    def follow(self, reply, wait=10, key=None):
        return shaped(self.get(f"/calls/{call_id(reply)}", key, wait=wait))

    def cancel(self, reply, key=None):
        return shaped(self.request("POST", f"/calls/{call_id(reply)}/cancel", key))

    def person(self, *groups, **fields):
        person = User.objects.create(username=f"p{secrets.token_hex(5)}", is_staff=True, **fields)
        person.groups.set(Group.objects.get_or_create(name=name)[0] for name in groups)
        return person

    def open_to_people(self, **keys):
        """Make the world's agent one that the members of the group of its name sign in as."""
        return self.agent(sign_in={"groups": [self.name]}, **keys)

    def member(self, *groups, **fields):
        return self.person(self.name, *groups, **fields)

    def sign_in(self, person):
        """The token of a new client of this person's, made without the pages of OAuth."""
        connection = ClientConnection.objects.create(
            id=secrets.token_hex(8),
            person=person,
            agent=Agent.objects.get(name=self.name),
            client_id="test",
            client_name="Test client",
            redirect_host="127.0.0.1",
        )
        return access_token(Signer.load(), connection)

    def decide(self, reply, approve=True, comment="", person=None):
        person = person or self.person("approvers")
        return decide(call_id(reply), approve=approve, comment=comment, actor=PersonActor(person))

    def records(self):
        return list(CallRecord.objects.filter(agent_name=self.name).order_by("id"))

    @property
    def sent(self):
        return self.upstream.requests


def shaped(response):
    reply = response.json()
    assert reply["code"] == (0 if response.status_code == 200 else response.status_code), reply
    assert {"status", "data", "metadata"} <= reply.keys()
    assert ("error" in reply) == (response.status_code >= 400)
    assert reply["code"] == 0 or reply["message"]
    return reply


def call_id(reply):
    return reply["metadata"]["call_id"]


def error(reply):
    return reply["error"]["code"] if "error" in reply else None
