"""Streaming past calls from the audit log, one by one or grouped by their signature."""

from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from django.db import connection, transaction

from acl.callers import CLIENT_PREFIX, Caller, CompiledAgent, TokenRestrictions
from audit.models import Event
from runtime.orm_threads import execute

# Only the first row of each call is read. The query leaves out calls that rules do not decide:
# `confirm` checks, trials in the console, repeats of a message id, and malformed requests.
# It removes the restrictions that vary between calls but decide nothing, so that calls form groups.
_CALLS = """
    WITH held AS (
        SELECT id, array_agg(DISTINCT role::text) AS roles FROM (
            SELECT call.id, given.role FROM audit_callrecord call
            JOIN acl_agent agent ON agent.name = call.agent_name
            JOIN acl_grant given ON given.agent_id = agent.id AND given.session_id = ''
            WHERE {granted}
            UNION ALL
            SELECT call.id, given.role FROM audit_callrecord call
            JOIN acl_agent agent ON agent.name = call.agent_name
            JOIN acl_grant given ON given.agent_id = agent.id AND given.session_id = call.session_id
            WHERE given.session_id <> '' AND {granted}
        ) AS each GROUP BY id
    )
    SELECT call.agent_name, call.tool_name, held.roles,
        jsonb_set(
            call.narrowing - '{{token_id,budget_per_session,budget_per_day,user,tenant,session_id}}'
                ::text[] #- '{{chain,calls}}' #- '{{chain,budgets}}',
            '{{sign_in,connection}}', '""', false
        )::text,
        ARRAY[call.narrowing ? 'user', call.narrowing ? 'tenant', call.narrowing ? 'session_id'],
        starts_with(call.key_id, %(client_prefix)s), {columns}
    FROM audit_callrecord call LEFT JOIN held USING (id) {joins}
    WHERE call.timestamp >= %(since)s AND call.timestamp < %(until)s
        AND call.door NOT IN ('confirm', 'context', 'console')
        AND call.status <> 'replayed' AND call.tool_name <> ''
        AND call.error_code NOT IN ('BAD_REQUEST', 'VALIDATION_ERROR', 'UNSAFE_ARGUMENT')
        AND call.rule NOT IN ('(sender)', '(receiver)', '(context)')
        AND NOT EXISTS (
            SELECT FROM audit_callrecord earlier
            WHERE earlier.call_id = call.call_id AND earlier.id < call.id
        )
        {rest}
"""
_GRANTED = """
    given.expires_at > %(since)s AND call.timestamp >= %(since)s
    AND call.timestamp >= given.granted_at AND call.timestamp < given.expires_at
"""
_REFUSED = "call.error_code IN ('DENIED', 'NOT_FOUND')"
_GROUPS = _CALLS.format(
    granted=_GRANTED,
    columns=f"""
        count(*), count(*) FILTER (WHERE NOT {_REFUSED}),
        max(call.call_id::text COLLATE "C"), min(call.call_id::text COLLATE "C")
    """,
    joins="",
    rest="GROUP BY 1, 2, 3, 4, 5, 6",
)
_OF_ONE_CALL = f"""
    call.call_id::text, call.timestamp, call.version, call.input_args::text,
    coalesce(call.args_validated, NOT {_REFUSED}),
    call.narrowing->>'user', call.narrowing->>'tenant', call.narrowing->>'session_id'
"""
_EACH = _CALLS.format(
    granted=_GRANTED,
    columns=_OF_ONE_CALL,
    joins="",
    rest="""
        AND (call.agent_name, call.tool_name)
            IN (SELECT * FROM unnest(%(agents)s::text[], %(names)s::text[]))
    """,
)
_IN_ORDER = _CALLS.format(
    granted=_GRANTED,
    columns=f"""
        call.session_id, call.narrowing#>>'{{sign_in,connection}}',
        coalesce(last.duration_ms, call.duration_ms), coalesce(last.error_code, call.error_code),
        'ok' IN (call.status, coalesce(last.status, '')) OR num_nonnulls(
            call.upstream_status, call.data_labels, last.upstream_status, last.data_labels
        ) > 0,
        call.status = 'awaiting_approval', coalesce(last.approvers <> '[]', false), {_OF_ONE_CALL}
    """,
    joins="""
        LEFT JOIN LATERAL (
            SELECT * FROM audit_callrecord later
            WHERE call.status IN ('awaiting_approval', 'queued', 'running')
                AND later.call_id = call.call_id AND later.id > call.id
            ORDER BY later.id LIMIT 1
        ) AS last ON true
    """,
    rest="ORDER BY call.timestamp, call.id",
)
_FIRST_LABELS = """
    SELECT timestamp, session_key, session_labels::text FROM (
        SELECT DISTINCT ON (session_key) timestamp, session_key, session_labels
        FROM audit_callrecord
        WHERE timestamp >= %s AND timestamp < %s AND session_key IS NOT NULL
        ORDER BY session_key, timestamp, id
    ) AS first WHERE session_labels IS NOT NULL
"""


class Period(NamedTuple):
    since: datetime
    until: datetime


class CallSignature(NamedTuple):
    """The facts of a call that `decision.authorize_name` uses."""

    agent: str
    name: str
    temporary_roles: tuple[str, ...]
    restrictions_json: str | None
    # Whether its token bound a user, a tenant and a session.
    bound: tuple[bool | None, ...]
    is_person: bool

    def roles(self, agent: CompiledAgent) -> frozenset[str]:
        return agent.roles.union(self.temporary_roles)

    def caller(self, agent: CompiledAgent, bound: tuple[str | None, ...] | None = None) -> Caller:
        user, tenant, session_id = bound or ("someone" if one else None for one in self.bound)
        restrictions = msgspec.structs.replace(
            _restrictions(self.restrictions_json), user=user, tenant=tenant, session_id=session_id
        )
        return Caller(agent, CLIENT_PREFIX if self.is_person else "", restrictions)


class Group(NamedTuple):
    signature: CallSignature
    calls: int
    # How many of them the policy allowed at the time.
    permitted: int
    samples: list[str]


class PastCall(NamedTuple):
    signature: CallSignature
    id: str
    time: datetime
    version: int | None
    # These are masked. They are validated if `prepared`, and otherwise as the agent gave them.
    arguments: Any
    prepared: bool
    bound: tuple[str | None, ...]


class NamedSession(NamedTuple):
    id: str
    # The client of the person who signed in, if one did.
    connection: str | None


class Ending(NamedTuple):
    """How a past call really ended."""

    time: datetime
    error_code: str
    had_data: bool
    was_held: bool
    was_approved: bool


class LabelEvent(NamedTuple):
    time: datetime
    # A `Session.key`.
    session: str
    clears: bool
    labels: frozenset[str]
    # The call whose data brought the labels, if it is known.
    call_id: str = ""


def groups(period: Period) -> Iterator[Group]:
    for signature, (calls, permitted, *samples) in _rows(_GROUPS, period._asdict()):
        yield Group(signature, calls, permitted, list(dict.fromkeys(samples)))


def calls(period: Period, pairs: Collection[tuple[str, str]]) -> Iterator[PastCall]:
    """The calls of these (agent, capability) pairs."""
    if not pairs:
        return
    agents, names = map(list, zip(*pairs, strict=True))
    rows = _rows(_EACH, period._asdict() | {"agents": agents, "names": names})
    for signature, columns in rows:
        yield _past_call(signature, *columns)


def calls_in_order(period: Period) -> Iterator[tuple[PastCall, NamedSession, Ending]]:
    """Every call, in the order of their start."""
    for signature, (session_id, client, ms, *rest) in _rows(_IN_ORDER, period._asdict()):
        call = _past_call(signature, *rest[4:])
        ending = Ending(call.time + timedelta(milliseconds=ms), *rest[:4])
        yield call, NamedSession(session_id, client), ending


def label_events(period: Period) -> list[LabelEvent]:
    """Each addition and clearing, and the labels that sessions had from before the period."""
    found, first_added = [], dict[tuple[str, str], datetime]()
    events = Event.objects.filter(
        action__in=("label.add", "label.clear"),
        timestamp__gte=period.since,
        timestamp__lt=period.until,
    ).values_list("timestamp", "subject", "action", "details")
    for time, session, action, details in events.order_by("timestamp").iterator():
        if action == "label.clear":
            found.append(LabelEvent(time, session, True, frozenset()))
        else:
            labels = frozenset([details["label"]])
            found.append(LabelEvent(time, session, False, labels, details["call_id"]))
            first_added.setdefault((session, details["label"]), time)
    for time, session, text in execute(_FIRST_LABELS, list(period)):
        seen = msgspec.json.decode(text)
        older = (label for label in seen if first_added.get((session, label), period.until) > time)
        found.append(LabelEvent(time, session, False, frozenset(older)))
    return found


def _past_call(signature: CallSignature, *columns: Any) -> PastCall:
    call_id, time, version, text, prepared, *bound = columns
    arguments = msgspec.json.decode(text or "null")
    return PastCall(signature, call_id, time, version, arguments, prepared, tuple(bound))


def _rows(sql: str, values: dict[str, Any]) -> Iterator[tuple[CallSignature, list[Any]]]:
    # Outside a transaction, Postgres would copy the whole result before giving the first row.
    with transaction.atomic():
        execute("SET LOCAL cursor_tuple_fraction = 1")
        with closing(connection.chunked_cursor()) as cursor:
            cursor.execute(sql, values | {"client_prefix": CLIENT_PREFIX})
            while rows := cursor.fetchmany(2000):
                for agent, name, roles, restrictions, bound, is_person, *rest in rows:
                    held, bound = tuple(roles or ()), tuple(bound)
                    yield CallSignature(agent, name, held, restrictions, bound, is_person), rest


@lru_cache(maxsize=4096)
def _restrictions(text: str | None) -> TokenRestrictions:
    return msgspec.json.decode(text or "{}", type=TokenRestrictions)
