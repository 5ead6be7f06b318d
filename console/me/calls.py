"""The calls that were made through one person's clients and accounts."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q

from audit.models import CallRecord, Event

SHOWN = 20
# Any program can put a person's name in its calls, so one page reads only this many such rows.
MAX_READ = 2000
MAX_ALLOWANCE_EVENTS = 200


def latest(person: User, until: datetime | None) -> tuple[list[CallRecord], datetime | None]:
    """One page of calls, newest first, and the `until` of the next page if there may be one."""
    named = CallRecord.objects.filter(user_id=person.username).order_by("-timestamp")
    if until:
        named = named.filter(timestamp__lte=until)
    if not (times := list(named.values_list("timestamp", flat=True)[: MAX_READ + 1])):
        return [], None
    # With both ends of the range, Postgres knows that it holds few rows.
    named = named.filter(timestamp__lte=times[0])
    if unread := times[MAX_READ] if len(times) > MAX_READ else None:
        named = named.filter(timestamp__gt=unread)
    theirs = Q(Q(narrowing__has_key="sign_in"), *_under_allowances(person), _connector=Q.OR)
    # A call that waited has several rows with one timestamp. The last says how it ended.
    calls = list(
        named.filter(theirs)
        .order_by("-timestamp", "call_id", "-pk")
        .distinct("timestamp", "call_id")
        .defer("input_args", "output_summary", "narrowing")[: SHOWN + 1]
    )
    return calls[:SHOWN], calls[SHOWN].timestamp if len(calls) > SHOWN else unread


def _under_allowances(person: User) -> Iterator[Q]:
    """For each allowance, also one that has ended, the calls that were made while it held."""
    for one in person.allowances.select_related("agent", "connector"):
        yield _calls_of(one.agent.name, one.tenant, one.connector.name, one.created_at)
    events = Event.objects.filter(
        subject=person.username, action__in=["allowance.create", "allowance.end"]
    )
    ends: dict[tuple[Any, ...], datetime] = {}
    for event in events.order_by("-timestamp")[:MAX_ALLOWANCE_EVENTS]:
        key = event.details["agent"], event.details["tenant"], event.details["connector"]
        if event.action == "allowance.end":
            ends[key] = event.timestamp
        elif end := ends.pop(key, None):
            yield _calls_of(*key, event.timestamp) & Q(timestamp__lt=end)


def _calls_of(agent: str, tenant: str, connector: str, since: datetime) -> Q:
    return Q(
        user_verified=True,
        agent_name=agent,
        tenant=tenant,
        connector=connector,
        timestamp__gte=since,
    )
