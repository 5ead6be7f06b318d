"""Every change of a call's state, each a conditional UPDATE that commits with its audit row."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
from django.db import transaction

from audit.models import CallRecord
from audit.writer import Row
from gateway import audit_rows
from gateway.calls import pubsub, store
from gateway.invocation import Invocation
from gateway.models import Call, State
from gateway.outcomes import Code, Execution, Metadata, Outcome
from gateway.results import stored_parts
from runtime import postgres
from runtime.orm_threads import execute

# How long a lease on a running call lasts, unless its process renews it.
LEASE_S = 10

# The only moves between states.
TRANSITIONS: dict[str, set[State]] = {
    # A waiting call becomes unknown only when a backup is restored: it may have run since.
    State.AWAITING_APPROVAL: {
        State.QUEUED,
        State.REJECTED,
        State.EXPIRED,
        State.CANCELLED,
        State.UNKNOWN,
    },
    State.QUEUED: {State.RUNNING, State.EXPIRED, State.CANCELLED, State.UNKNOWN},
    # A running call goes back to the queue, expires or is cancelled only if it changed nothing.
    State.RUNNING: {
        State.SUCCEEDED,
        State.FAILED,
        State.UNKNOWN,
        State.QUEUED,
        State.EXPIRED,
        State.CANCELLED,
    },
    State.UNKNOWN: {State.SUCCEEDED, State.FAILED},
}

_STATE_AFTER = {
    Code.OUTCOME_UNKNOWN: State.UNKNOWN,
    Code.REJECTED: State.REJECTED,
    Code.EXPIRED: State.EXPIRED,
    Code.CANCELLED: State.CANCELLED,
    Code.SUPERSEDED: State.CANCELLED,
}

# These columns may change after a call is admitted, so the move that ends it sends them again.
_DECIDED_LATER = ("rule", "approvers", "rejected_by")
_RECORD_COLUMNS = postgres.columns(CallRecord)
_MOVE = f"""
    WITH move AS (
        SELECT * FROM json_to_recordset(%s) AS move(
            id uuid, claims int, sources text[], target text, outcome text, record jsonb,
            metadata jsonb, due_in float, decided bool, frees_message bool,
            refund text[], cost numeric, settled_by text, may_have_applied bool
        )
    ), moved AS (
        UPDATE gateway_call AS call SET
            state = move.target,
            encrypted_outcome = move.outcome,
            may_have_applied = move.may_have_applied,
            record = call.record || CASE WHEN call.state = 'unknown'
                THEN move.record || jsonb_build_object('cost', 0, 'settled_by', move.settled_by)
                ELSE coalesce(move.record, '{{}}') END,
            metadata = coalesce(move.metadata, call.metadata),
            message_key = CASE WHEN move.frees_message THEN NULL ELSE call.message_key END,
            decided_at = CASE WHEN move.decided THEN now() ELSE call.decided_at END,
            due_at = now() + make_interval(secs => move.due_in),
            finished_at = CASE WHEN move.outcome IS NOT NULL THEN now() END,
            callback_at = CASE WHEN move.outcome IS NOT NULL AND call.wants_callback THEN now() END
        FROM move
        WHERE call.id = ANY(ARRAY(SELECT id FROM move)) AND call.id = move.id
            AND call.claims = move.claims AND call.state = ANY(move.sources)
        RETURNING call.id, call.record, move.outcome IS NOT NULL AS ended, move.refund, move.cost
    ), audited AS (
        INSERT INTO audit_callrecord ({_RECORD_COLUMNS})
        SELECT {postgres.columns(CallRecord, of="entry")}
        FROM moved, jsonb_populate_record(NULL::audit_callrecord, moved.record) AS entry
        WHERE moved.ended
    ), owed AS (
        SELECT key, sum(cost) AS cost FROM moved, unnest(refund) AS key GROUP BY key
    ), refunded AS (
        UPDATE gateway_spend AS spend
        SET spent = spent - (SELECT cost FROM owed WHERE owed.key = spend.key)
        WHERE key = ANY(ARRAY(
            SELECT key FROM gateway_spend WHERE key = ANY(ARRAY(SELECT key FROM owed))
            ORDER BY key COLLATE "C" FOR UPDATE
        ))
    )
    SELECT id::text FROM moved
"""
_ROOM_KEYS = "ARRAY[connector, agent_name || ' ', agent_name || ' ' || connector]"
_CLAIM = f"""
    WITH room AS (
        SELECT key, value::int AS calls FROM json_each_text(%s)
    ), next AS (
        SELECT id, {_ROOM_KEYS} AS keys, priority, due_at FROM gateway_call
        WHERE state = 'queued' AND due_at <= now() AND start_by > now()
            AND NOT {_ROOM_KEYS} && ARRAY(SELECT key FROM room WHERE calls = 0)
        ORDER BY priority, due_at LIMIT %s FOR UPDATE SKIP LOCKED
    ), placed AS (
        SELECT id, key, row_number() OVER (PARTITION BY key ORDER BY priority, due_at)
        FROM next, unnest(keys) AS key
    )
    UPDATE gateway_call AS call
    SET state = 'running', claims = claims + 1, due_at = now() + interval '{LEASE_S} s'
    WHERE state = 'queued' AND id = ANY(ARRAY(
        SELECT id FROM placed LEFT JOIN room USING (key)
        GROUP BY id HAVING every(calls IS NULL OR row_number <= calls)
    ))
    RETURNING {store.COLUMNS}
"""


class Move(msgspec.Struct):
    """Takes effect only if the call is still in one of `sources`, under the same claim."""

    id: str
    claims: int
    sources: list[str]
    target: State
    outcome: str | None = None
    # These columns replace those in the call's audit row.
    record: Row | None = None
    metadata: dict[str, Any] | None = None
    due_in: float | None = None
    may_have_applied: bool = False
    decided: bool = False
    frees_message: bool = False
    # The budgets that get its cost back.
    refund: list[str] | None = None
    cost: float = 0
    # Who showed what happened, in case the call's outcome was unknown until now.
    settled_by: str = ""

    def __post_init__(self) -> None:
        for source in self.sources:
            if self.target not in TRANSITIONS.get(source, ()):
                raise ValueError(f"A call that is {source} cannot become {self.target}.")


def to_queue(stored: Call, due_in: float = 0) -> Move:
    return Move(str(stored.id), stored.claims, [stored.state], State.QUEUED, due_in=due_in)


def to_end(stored: Call, execution: Execution, call: Invocation | None = None) -> Move:
    """The move that ends a call this way. It also gives the outcome the call's metadata.

    If the outcome has large parts, `stored_parts.save` must store them first.
    """
    outcome, sent = execution.outcome, execution.sent
    elapsed = datetime.now(UTC) - stored.created_at
    noted = msgspec.to_builtins(outcome.metadata)
    outcome.metadata = Metadata(**stored.metadata | noted)
    outcome.metadata.duration_ms = max(0, int(elapsed.total_seconds() * 1000))
    target = _state_after(outcome)
    record = audit_rows.ending(stored.record, execution, call)
    record |= {key: stored.record[key] for key in _DECIDED_LATER if key in stored.record}
    # The upstream's answer still counts if the lease expired before it was recorded.
    answered = stored.state == State.RUNNING and target in (State.SUCCEEDED, State.FAILED)
    return Move(
        id=str(stored.id),
        claims=stored.claims,
        sources=[State.RUNNING, State.UNKNOWN] if answered else [stored.state],
        target=target,
        outcome=store.encrypt(stored_parts.with_references(outcome)),
        record=record,
        may_have_applied=target in (State.SUCCEEDED, State.UNKNOWN)
        or bool(outcome.error and outcome.error.details.get("may_have_applied")),
        due_in=1 if target == State.UNKNOWN else None,
        frees_message=not sent and (not stored.deferred or outcome.has_code(Code.CONNECT_REQUIRED)),
        refund=None if sent else stored.charged,
        cost=stored.record["cost"],
        settled_by=outcome.metadata.confirmed_by or "(upstream)",
    )


def commit_blocking(*moves: Move) -> set[str]:
    """Like `commit`, but in the ORM's transaction. Returns the ids of the calls that moved."""
    if not moves:
        return set()
    with transaction.atomic():
        moved = {call_id for (call_id,) in execute(_MOVE, [postgres.json_batch(moves)])}
        transaction.on_commit(partial(pubsub.publish_blocking, moved))
    return moved


async def claim(most: int, free_slots: Mapping[str, int]) -> list[Call]:
    """Start the most urgent queued calls, and no more than there is room for.

    A key of `free_slots` is an agent's name and a space, a connector's name, or both.
    """
    rows = await postgres.connection("claims").rows(_CLAIM, postgres.json_batch(free_slots), most)
    return sorted(map(store.from_row, rows), key=attrgetter("priority", "created_at"))


def _state_after(outcome: Outcome) -> State:
    return _STATE_AFTER.get(outcome.error.code, State.FAILED) if outcome.error else State.SUCCEEDED


@postgres.batched_by_size("transitions", lambda move: len(move.outcome or ""))
async def commit(connection: postgres.AsyncConnection, moves: list[Move]) -> list[bool]:
    """Whether each move took effect. It is safe to repeat."""
    if len({move.id for move in moves}) < len(moves):
        # One statement moves a row only once. On this error, the batcher sends each move alone.
        raise ValueError("A call is moved twice in one batch.")
    rows = await connection.rows(_MOVE, postgres.json_batch(moves))
    moved = {call_id for (call_id,) in rows}
    pubsub.publish(moved)
    return [move.id in moved for move in moves]
