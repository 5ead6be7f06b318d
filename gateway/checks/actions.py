"""Clearing a session's labels, which only the person whose session it is may do."""

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet

from accounts.actors import PersonActor
from acl.callers import CLIENT_PREFIX
from audit.writer import record_event
from gateway.checks import labels
from gateway.models import SessionLabel
from runtime.actors import Actor, Forbidden
from runtime.orm_threads import execute


def labels_of(person: User) -> QuerySet[SessionLabel]:
    """The labels of the person's clients, and of the programs that they let act as them.

    Any program can bind a token to their name, so the name alone does not make a session theirs.
    """
    clients = [CLIENT_PREFIX + one.pk for one in person.client_connections.all()]
    theirs = Q(session_id__in=clients)
    for allowance in person.allowances.all():
        theirs |= Q(agent_id=allowance.agent_id, tenant=allowance.tenant)
    return labels.live().filter(theirs, user=person.username).order_by("created_at", "label")


def conversation_of(row: SessionLabel) -> str:
    """Equal for a client's session and those of the agents that it called, which share labels."""
    return row.session_id if row.session_id.startswith(CLIENT_PREFIX) else row.session_key


@transaction.atomic
def clear_labels(session_key: str, *, actor: Actor) -> None:
    """A call that already waits goes on waiting, since it may hold what the session had read."""
    if not (isinstance(actor, PersonActor) and actor.user.is_active):
        raise Forbidden
    execute(labels.COUNT_CHANGE, [[labels.ALL_AGENTS]])
    theirs = list(labels_of(actor.user))
    named = {conversation_of(row) for row in theirs if row.session_key == session_key}
    if not named:
        raise Forbidden
    sessions = {row.session_key: row for row in theirs if conversation_of(row) in named}
    for key, first in sessions.items():
        SessionLabel.objects.filter(session_key=key).delete()
        cleared = sorted(row.label for row in theirs if row.session_key == key)
        facts = {**first.owner.columns(), "session_id": first.session_id, "labels": cleared}
        record_event(actor, "label.clear", key, **facts)
