"""Trial calls, which a person makes from the console as an agent.

A trial uses none of the agent's keys. Its key id holds the person's name, and before a worker sends
a stored trial, it checks that the person still has the right to try.
"""

from django.contrib.auth.models import User

from accounts.actors import PersonActor
from acl.callers import CompiledAgent
from gateway.calls import store
from gateway.models import Call
from gateway.snapshot import Snapshot
from registry.models import Connector

INTERFACE = "console"
KEY_PREFIX = "console:"


def find_agent(config: Snapshot, stored: Call) -> CompiledAgent | None:
    """The agent of a stored trial, unless it was switched off or the person lost the right."""
    if (agent := store.enabled_agent(config, stored)) is None:
        return None
    user = User.objects.filter(username=stored.record["key_id"].removeprefix(KEY_PREFIX)).first()
    if user is None:
        return None
    actor, connector = PersonActor(user), Connector.objects.filter(name=stored.connector)
    allowed = actor.may("try", Connector) or actor.restrict(connector, "try").exists()
    return agent if allowed else None
