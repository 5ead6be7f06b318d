"""Allowances: a person lets a program, or a nested agent, use their account at one connector."""

from django.db import transaction

from accounts.actors import PersonActor
from accounts.connected.actions import require_own_or_delete
from acl.models import Agent, Allowance
from audit.writer import record_event
from registry.models import Connector
from runtime.actors import Actor, Forbidden


@transaction.atomic
def allow(connector: Connector, agent: Agent, tenant: str | None, *, actor: Actor) -> Allowance:
    """Let the agent act as the actor. Nobody can allow that for another person."""
    if not isinstance(actor, PersonActor):
        raise Forbidden
    allowance, created = Allowance.objects.get_or_create(
        person=actor.user, agent=agent, tenant=tenant or "", connector=connector
    )
    if created:
        _record(actor, "allowance.create", allowance)
    return allowance


@transaction.atomic
def end_allowance(allowance: Allowance, *, actor: Actor) -> None:
    """A person may end their own. Whoever may disconnect anyone's account may end anyone's."""
    require_own_or_delete(actor, allowance.person_id)
    deleted, _ = Allowance.objects.filter(pk=allowance.pk).delete()
    if deleted:
        _record(actor, "allowance.end", allowance)


def _record(actor: Actor, action: str, allowance: Allowance) -> None:
    record_event(
        actor,
        action,
        allowance.person.username,
        connector=allowance.connector.name,
        agent=allowance.agent.name,
        tenant=allowance.tenant,
    )
