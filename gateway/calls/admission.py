"""Storing a call before anything is sent, unless an earlier call holds it back."""

import sys
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec
from django.conf import settings

from acl.callers import CLIENT_PREFIX
from approvals.models import Ticket, TicketRequirement, TicketState
from audit import writer as audit
from audit.models import CallRecord, Event
from audit.writer import Row
from gateway import audit_rows
from gateway.calls import idempotency, store
from gateway.calls.transitions import LEASE_S
from gateway.invocation import MODEL_INTERFACES, TRIAL, Invocation, Request
from gateway.models import Call, State
from gateway.outcomes import Execution
from runtime import postgres
from runtime.errors import BackendUnavailable
from runtime.statements import Statements

Result = Literal["stored", "duplicate", "too many tickets"]

MAX_QUEUE_S = 24 * 3600
_PRIORITIES = {"high": 0, "normal": 1, "low": 2}

_LOCK = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest(%s::bigint[]) AS key"
_INSERT = f"""
    {postgres.insert_sql(Call, deadlines=["start_by", "due_at"])}
    WHERE coalesce(
        ({idempotency.SAME_MESSAGE} LIMIT 1),
        CASE WHEN new.id <> ALL(%s::uuid[]) THEN ({idempotency.UNDECIDED} LIMIT 1) END,
        CASE WHEN new.id <> ALL(%s::uuid[]) THEN ({idempotency.RECENT} LIMIT 1) END
    ) IS NULL
    ORDER BY message_key COLLATE "C"
    ON CONFLICT DO NOTHING RETURNING id::text
"""
_OPEN_TICKETS = """
    SELECT holder.agent_id, holder.person, count(*)
    FROM json_to_recordset(%s) AS holder(agent_id bigint, person text)
    JOIN approvals_ticket AS ticket ON ticket.state = 'open' AND ticket.agent_id = holder.agent_id
        AND (holder.person IS NULL OR holder.person = ticket."user")
    GROUP BY holder.agent_id, holder.person
"""
_INSERT_RELATED = {
    Ticket: postgres.insert_sql(Ticket, deadlines=["expires_at"]),
    TicketRequirement: postgres.insert_sql(TicketRequirement),
    CallRecord: postgres.insert_sql(CallRecord),
    Event: postgres.insert_sql(Event),
}


class PerhapsStored(BackendUnavailable):
    """The connection was lost while the call was being committed."""


@dataclass(slots=True)
class _Entry:
    stored: Call
    guards: idempotency.Guards
    # The rows that commit with it.
    related: dict[Any, list[Row]]

    @property
    def fingerprint_to_lock(self) -> str | None:
        """Its fingerprint, if an identical call that arrives at this moment would hold it back."""
        stored = self.stored
        is_guarded = self.guards.recent and (
            stored.session_id or stored.interface in MODEL_INTERFACES
        )
        return stored.fingerprint if is_guarded or Ticket in self.related else None


def new_call(call: Invocation, *, deferred: bool) -> Call:
    tool, requirements = call.tool, call.checks.requirements
    request, caller, chain = call.request, call.caller, call.caller.restrictions.chain
    now = datetime.fromtimestamp(call.started, UTC)
    if requirements:
        state, due_at = State.AWAITING_APPROVAL, None
        wait_s = min(one.expires_in for one in requirements)
    elif deferred:
        state, due_at, wait_s = State.QUEUED, now, MAX_QUEUE_S
    else:
        state, due_at, wait_s = State.RUNNING, now + timedelta(seconds=LEASE_S), LEASE_S
    return store.build(
        id=call.call_id,
        state=state,
        **caller.owner.columns(),
        agent_name=caller.agent.name,
        user_hint=call.user_hint,
        capability=tool.name,
        connector=tool.connector.name,
        effect=tool.effect,
        interface=request.interface,
        session_id=call.session_id,
        root_id=chain.calls[0] if chain and chain.calls else None,
        deferred=deferred,
        priority=_PRIORITIES[request.priority],
        claims=0,
        message_key=idempotency.message_key(call),
        request_digest=idempotency.request_digest(call) if request.message_id else "",
        fingerprint=idempotency.fingerprint(call),
        encrypted_arguments=store.encrypt(call.arguments),
        may_have_applied=False,
        max_result_chars=_summary_limit(request),
        record=audit_rows.of_request(call),
        terms=tool.terms,
        requirements=msgspec.to_builtins(requirements),
        uncollected=any(one.by_user for one in requirements),
        charged=call.charged or [],
        metadata=msgspec.to_builtins(call.metadata()),
        created_at=now,
        start_by=now + timedelta(seconds=min(wait_s, request.ttl or wait_s)),
        due_at=due_at,
        wants_callback=deferred
        and caller.agent.spec.callback_url is not None
        and request.interface != TRIAL,
    )


async def insert(call: Invocation, stored: Call) -> Result:
    related = _ticket_rows(call, stored) if call.checks.requirements else {}
    if stored.deferred:
        ending = audit_rows.ending(stored.record, Execution(stored.outcome()))
        related[CallRecord] = [stored.record | ending]
    return await _insert_batch(_Entry(stored, idempotency.guards(call), related))


def _summary_limit(request: Request) -> int | None:
    """At /mcp only the gateway sets one, for a method that needs its own reply whole."""
    limit = request.max_result_chars
    return min(limit, sys.maxsize) if limit and request.interface != "mcp" else None


def _ticket_rows(call: Invocation, stored: Call) -> dict[Any, list[Row]]:
    ticket = {
        "id": stored.id,
        "state": TicketState.OPEN,
        **stored.owner.columns(),
        "agent_name": stored.agent_name,
        "capability": stored.capability,
        "connector": stored.connector,
        "user_hint": stored.user_hint,
        "session_id": call.session_id,
        "trace_id": call.trace_id,
        "encrypted_arguments": stored.encrypted_arguments,
        "masked_arguments": stored.record["input_args"],
        "labels": {label: origin._asdict() for label, origin in call.labels.items()},
        "created_at": stored.created_at,
        "expires_at": stored.start_by,
    }
    requirements = [
        msgspec.structs.asdict(one) | {"ticket_id": stored.id, "approvals": 0}
        for one in call.checks.requirements
    ]
    event = audit.event(
        stored.agent_name, "ticket.open", call.call_id, capability=stored.capability
    )
    return {Ticket: [ticket], TicketRequirement: requirements, Event: [event]}


@postgres.batched_by_size("admission", lambda entry: len(entry.stored.encrypted_arguments))
async def _insert_batch(
    connection: postgres.AsyncConnection, entries: list[_Entry]
) -> list[Result]:
    committing = False
    try:
        async with connection as statements:
            if any(entry.fingerprint_to_lock or entry.related for entry in entries):
                async with statements.transaction():
                    results = await _insert_under_locks(statements, entries)
                    committing = True
            else:  # One statement is enough, since the unique index guards their message ids.
                committing = True
                results = await _insert_calls(statements, entries)
    except BackendUnavailable as error:
        raise PerhapsStored(*error.args) if committing else error from None
    return [results.get(str(entry.stored.id), "duplicate") for entry in entries]


async def _insert_calls(statements: Statements, entries: list[_Entry]) -> dict[str, Result]:
    rows = [vars(entry.stored) | {"_state": None} for entry in entries]
    past_undecided = [entry.stored.id for entry in entries if not entry.guards.undecided]
    past_recent = [entry.stored.id for entry in entries if not entry.guards.recent]
    inserted = await statements.rows(
        _INSERT, postgres.json_batch(rows), past_undecided, past_recent
    )
    return {call_id: "stored" for (call_id,) in inserted}


async def _insert_under_locks(statements: Statements, entries: list[_Entry]) -> dict[str, Result]:
    # Locks are taken together and in order, so that two processes cannot deadlock.
    if locks := sorted({lock for entry in entries for lock in _locks(entry)}):
        await statements.rows(_LOCK, locks)
    results: dict[str, Result] = dict.fromkeys(
        await _over_ticket_limit(statements, entries), "too many tickets"
    )
    for group in _split_identical([entry for entry in entries if entry.stored.id not in results]):
        results |= await _insert_calls(statements, group)
    stored = [entry for entry in entries if results.get(str(entry.stored.id)) == "stored"]
    for model, sql in _INSERT_RELATED.items():
        if rows := [row for entry in stored for row in entry.related.get(model, ())]:
            await statements.rows(sql, postgres.json_batch(rows))
    return results


def _locks(entry: _Entry) -> list[int]:
    digests = filter(None, (entry.stored.message_key, entry.fingerprint_to_lock))
    agents = [-entry.stored.agent_id] if Ticket in entry.related else []
    return [int(digest[:15], 16) for digest in digests] + agents


async def _over_ticket_limit(statements: Statements, entries: list[_Entry]) -> list[str]:
    if not (calls := [entry.stored for entry in entries if Ticket in entry.related]):
        return []
    holders = [{"agent_id": agent, "person": person} for agent, person in set(map(_holder, calls))]
    rows = await statements.rows(_OPEN_TICKETS, postgres.json_batch(holders))
    counts = Counter({(agent, person): count for agent, person, count in rows})
    over = []
    for call in calls:
        counts[_holder(call)] += 1
        if counts[_holder(call)] > settings.REACH_MAX_OPEN_TICKETS:
            over.append(str(call.id))
    return over


def _holder(call: Call) -> tuple[int, str | None]:
    """Open tickets count for each agent, and for each person where people sign in as the agent."""
    return call.agent_id, call.user if call.record["key_id"].startswith(CLIENT_PREFIX) else None


def _split_identical(entries: list[_Entry]) -> list[list[_Entry]]:
    """Identical calls go in separate statements, since a statement cannot see its own rows."""
    seen: Counter[str | None] = Counter()
    groups: list[list[_Entry]] = [[] for _ in entries]
    for entry in entries:
        fingerprint = entry.fingerprint_to_lock
        groups[seen[fingerprint] if fingerprint else 0].append(entry)
        seen[fingerprint] += 1
    return [group for group in groups if group]
