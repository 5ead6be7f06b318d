"""The calls that led to a ticket: those of its trace, of its chain and of its session."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q, QuerySet

from acl.callers import CLIENT_PREFIX
from approvals.models import Ticket
from audit.models import CallRecord
from gateway.calls import store
from gateway.calls.log import current_calls
from gateway.invocation import CONTEXT
from gateway.models import Call
from runtime.actors import GATEWAY, Actor

MAX_CALLS = 30
# An index of sessions would slow every call, so a session is looked for among this many of its
# agent's or its user's latest rows.
SEARCHED_ROWS = 20_000
# Calls that name no session count as one if they have the same key and user and are this recent.
UNNAMED_SESSION = timedelta(hours=1)


@dataclass(frozen=True)
class EarlierCalls:
    # Each call's latest row, oldest first, with whether the actor may read it in the log.
    steps: list[tuple[CallRecord, bool]]
    has_earlier: bool


def of_ticket(ticket: Ticket, call: Call, actor: Actor) -> EarlierCalls:
    before = current_calls(GATEWAY).filter(timestamp__lte=ticket.created_at).exclude(door=CONTEXT)
    session = _session(ticket, call, before).order_by("-timestamp")
    # One of these is the ticket's own call, and one shows whether there are more.
    in_session = Q(pk__in=list(session.values_list("pk", flat=True)[: MAX_CALLS + 2]))
    before = before.filter(Q(trace_id=ticket.trace_id) | in_session)
    readable = actor.restrict(before)
    # An agent picks its own trace id, so the id alone does not open others' calls to an approver.
    chain = store.restrictions(call).chain
    same_tenant = Q(tenant=ticket.tenant) | Q(tenant=None)  # Release 0.1.0 logged no tenant.
    in_chain = Q(call_id__in=chain.calls if chain else ())
    related = Q(same_tenant, agent_name=ticket.agent_name) | in_chain | in_session
    shown = before.filter(related | Q(pk__in=readable.values("pk"))).exclude(call_id=call.pk)
    rows = list(shown.order_by("-timestamp")[: MAX_CALLS + 1])
    opened = set(readable.filter(pk__in=[row.pk for row in rows]).values_list("pk", flat=True))
    steps = [(row, row.pk in opened) for row in reversed(rows[:MAX_CALLS])]
    return EarlierCalls(steps, len(rows) > MAX_CALLS)


def _session(ticket: Ticket, call: Call, before: QuerySet[CallRecord]) -> QuerySet[CallRecord]:
    record = call.record
    if (key := record.get("session_key")) and call.session_id:
        return before.filter(session_key=key)
    same_user = Q(user_id=record["user_id"], user_verified=bool(call.user))
    if record["key_id"].startswith(CLIENT_PREFIX):  # It is one session, whatever ids it names.
        same = Q(key_id=record["key_id"])
    elif call.session_id:
        same = Q(same_user if call.user else Q(user_verified=False), session_id=call.session_id)
    else:
        since = call.created_at - UNNAMED_SESSION
        same = Q(same_user, session_id="", key_id=record["key_id"], timestamp__gt=since)
    indexed = Q(user_id=call.user) if call.user else Q(agent_name=call.agent_name)
    latest = CallRecord.objects.filter(indexed, timestamp__lte=ticket.created_at)
    times = latest.order_by("-timestamp").values_list("timestamp", flat=True)
    if oldest := times[SEARCHED_ROWS:].first():
        indexed &= Q(timestamp__gte=oldest)
    return before.filter(indexed, same, agent_name=call.agent_name, tenant=call.tenant)
