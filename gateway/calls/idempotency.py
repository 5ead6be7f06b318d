"""Deduplication: recognising a repeated message id or an identical write, and answering for it."""

from datetime import timedelta
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from django.db.models import Q
from django.db.models.functions import Now

from acl.callers import Caller
from gateway import outcomes
from gateway.calls import polling, store
from gateway.checks import arguments
from gateway.invocation import MODEL_INTERFACES, Invocation, Request
from gateway.models import MAY_APPLY, Call, MessageAlias, State
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import release
from gateway.snapshot import Snapshot
from runtime import jsontext, postgres
from runtime.batching import batched
from runtime.orm_threads import run_orm

REPEAT_TOOL = "reach-repeat"
# How long a call with an unknown outcome holds back an identical one.
_UNKNOWN_HOLD_S = 3600

# The earlier calls that hold back the one named `new`: by its message, or by being identical.
SAME_MESSAGE = """
    SELECT id FROM gateway_call WHERE message_key = new.message_key
    UNION ALL SELECT call_id FROM gateway_messagealias WHERE message_key = new.message_key
"""
_IDENTICAL = "SELECT id FROM gateway_call WHERE fingerprint = new.fingerprint AND"
_FROM_A_MODEL = f"new.interface IN {MODEL_INTERFACES}"
# An ending after which the caller is told to make the same call again. The last is an unknown
# outcome that was found to have had no effect.
_MUST_CALL_AGAIN = f"""(
    state = 'cancelled' OR record ->> 'error_code' = '{Code.CONNECT_REQUIRED}'
    OR record ->> 'settled_by' <> '' AND NOT may_have_applied
)"""
# An identical call that a person has yet to decide or settle, or that its own person has answered
# and whose outcome its caller has not had. The new one gets its reply.
UNDECIDED = f"""
    {_IDENTICAL} state = 'awaiting_approval'
    UNION ALL {_IDENTICAL} state = 'unknown'
        AND finished_at > now() - interval '{_UNKNOWN_HOLD_S} s'
    UNION ALL {_IDENTICAL} new."user" <> '' AND uncollected AND session_id = new.session_id
        AND decided_at > now() - interval '1 day' AND {_MUST_CALL_AGAIN} IS NOT TRUE
"""
_JUST_APPLIED = """
    state IN ('succeeded', 'failed') AND may_have_applied AND session_id = new.session_id
    AND finished_at > now() - interval '5 minutes'
"""
# An identical call that is in flight or has just ended. The new one gets DUPLICATE.
RECENT = f"""
    {_IDENTICAL} state IN ('queued', 'running')
        AND new.session_id <> '' AND session_id = new.session_id
    UNION ALL {_IDENTICAL} state IN ('queued', 'running') AND {_FROM_A_MODEL}
    UNION ALL {_IDENTICAL} decided_at > now() - interval '5 minutes' AND {_FROM_A_MODEL}
        AND {_MUST_CALL_AGAIN} IS NOT TRUE
    UNION ALL {_IDENTICAL} {_JUST_APPLIED} AND new.session_id <> ''
    UNION ALL {_IDENTICAL} {_JUST_APPLIED} AND {_FROM_A_MODEL}
        AND effect = 'write' AND user_hint = new.user_hint
"""
_LATEST = "SELECT id FROM gateway_call WHERE id = ANY(ARRAY({})) ORDER BY created_at DESC LIMIT 1"
_EARLIER = f"""
    SELECT new.position, same.id IS NOT NULL, {store.COLUMNS}
    FROM json_to_recordset(%s) AS new(
        position int, message_key text, fingerprint text, session_id text, user_hint text,
        interface text, "user" text, undecided bool, recent bool
    )
    LEFT JOIN LATERAL ({SAME_MESSAGE} LIMIT 1) AS same ON true,
    LATERAL (
        SELECT * FROM gateway_call WHERE id = coalesce(
            same.id,
            CASE WHEN new.undecided THEN ({_LATEST.format(UNDECIDED)}) END,
            CASE WHEN new.recent THEN ({_LATEST.format(RECENT)}) END
        ) LIMIT 1
    ) AS call
"""
_ALIAS = f"{postgres.insert_sql(MessageAlias)} ON CONFLICT DO NOTHING"


class Guards(NamedTuple):
    """Which identical calls hold a call back: the `UNDECIDED` ones, and the `RECENT` ones."""

    undecided: bool
    recent: bool


class Repeat(msgspec.Struct, forbid_unknown_fields=True):
    """Do a finished call again, with the same arguments. Use it only when the user wants the
    action done a second time, and a call was refused as DUPLICATE."""

    call_id: Annotated[str, msgspec.Meta(max_length=100)]


def guards(call: Invocation) -> Guards:
    guarded, tool = not call.request.repeat, call.checks.tool
    return Guards(guarded, guarded and not (tool and tool.spec.repeatable))


def message_key(call: Invocation) -> str | None:
    message_id = call.request.message_id
    return None if message_id is None else call.owner.digest(b"message", message_id)


def request_digest(call: Invocation) -> str:
    """A digest of the request as it came, which stays the same when the schema changes."""
    encoded = call.encoded_request or jsontext.sorted_dumps(call.request.arguments or {})
    return _digest(call, call.capability, encoded)


def fingerprint(call: Invocation) -> str | None:
    """A digest of what will be sent, if an identical call could hold this one back."""
    checks = call.checks
    if checks.arguments is not None and (call.tool.effect == "write" or checks.requirements):
        return _digest(call, call.capability, call.encoded_arguments)
    return None


async def earlier_reply(call: Invocation, *, identical_too: bool) -> Outcome | None:
    """What this call gets if it repeats an earlier one."""
    key = message_key(call)
    identical = fingerprint(call) if identical_too and not call.request.repeat else None
    probe = {
        "message_key": key,
        "fingerprint": identical,
        "session_id": call.session_id,
        "user": call.owner.user,
        "user_hint": call.user_hint,
        "interface": call.request.interface,
        **guards(call)._asdict(),
    }
    if not (key or identical) or not (found := await _find_earlier(probe)):
        return None
    same_message, earlier = found
    call.parent_call_id = str(earlier.id)
    outcome = release.readable_outcome(call.snapshot, call.caller, earlier)
    if same_message and not _is_same_request(call, earlier):
        return outcomes.failure(
            Code.IDEMPOTENCY_MISMATCH,
            "This message_id was already used for a different call, so nothing was done. "
            "Give a new call a new message_id.",
        )
    if not same_message and earlier.state not in (State.AWAITING_APPROVAL, State.UNKNOWN):
        hint = ""
        if call.request.interface in MODEL_INTERFACES and earlier.may_have_applied:
            hint = (
                " Only if the user wants it done a second time, "
                f'call {REPEAT_TOOL} with call_id "{earlier.id}".'
            )
        # A client calls again to go on after its user has answered, so that is no duplicate.
        if not any(one.by_user for one in earlier.held_for()):
            message = (
                f"An identical call was just made (its state: {earlier.state}), so this one was "
                f"not sent. Do not send it again: use that call's outcome, in error.details.{hint}"
            )
            return _duplicate(message, earlier, outcome).outcome
        if outcome.code == 0 and not outcome.message:
            outcome.message = (
                "This is the result of the identical call that the user confirmed. "
                f"It was not sent again.{hint}"
            )
    await polling.mark_collected(earlier)
    if key and not same_message:
        # This message gets that call's reply, so sending it again must not make a new call.
        alias = {"message_key": key, "call_id": earlier.id}
        await postgres.rows(_ALIAS, postgres.json_batch([alias]))
    outcome.metadata.replayed = True
    return outcome


async def request_to_repeat(snapshot: Snapshot, caller: Caller, request: Request) -> Request:
    """The call that a request for `reach-repeat` stands for. Raises `Refusal`."""
    asked = arguments.of_builtin_tool(request.arguments, Repeat)
    earlier = await polling.find(snapshot, caller, asked.call_id)
    # No caller can send this message id, since it holds a NUL.
    message_id = f"\0repeat of {earlier.id}"
    key = caller.owner.digest(b"message", message_id)
    if other := await run_orm(partial(_obstacle_to_repeat, earlier, key)):
        outcome = release.readable_outcome(snapshot, caller, other)
        raise _duplicate(
            f"Nothing was sent, because the call {other.id} did the same or may still do so (its "
            f"state: {other.state}). Only the latest such call can be repeated, and only once its "
            "outcome is known.",
            other,
            outcome,
        )
    tool = snapshot.catalogue.tools.get(earlier.capability)
    return msgspec.structs.replace(
        request,
        name=earlier.capability,
        arguments=arguments.without_fixed(earlier.arguments(), tool),
        size=len(earlier.encrypted_arguments),
        repeat=True,
        message_id=message_id,
        parent_call_id=str(earlier.id),
        session_id=request.session_id or earlier.session_id,
        inherits_session=not request.session_id,
        user_hint=request.user_hint or earlier.user_hint,
    )


def _obstacle_to_repeat(earlier: Call, key: str) -> Call | None:
    """The call itself if its outcome is not known, or an identical one that is later or unknown."""
    if earlier.pending or earlier.state == State.UNKNOWN:
        return earlier
    if Call.objects.filter(message_key=key).exists():
        return None  # It was already repeated, and the caller gets that repeat's reply.
    identical = Call.objects.filter(MAY_APPLY, fingerprint=earlier.fingerprint or "")
    later = Q(created_at__gt=earlier.created_at, session_id=earlier.session_id)
    unknown = Q(state=State.UNKNOWN, finished_at__gt=Now() - timedelta(seconds=_UNKNOWN_HOLD_S))
    return identical.filter(later & Q(user_hint=earlier.user_hint) | unknown).first()


def _duplicate(message: str, stored: Call, outcome: Outcome) -> Refusal:
    optional = ("content", "headers", *(("message", "error") if outcome.error else ()))
    described = {key: value for key in optional if (value := getattr(outcome, key))}
    first = {"call_id": str(stored.id), "state": stored.state, "data": outcome.data, **described}
    refusal = Refusal(Code.DUPLICATE, message, first_call=first)
    refusal.outcome.handling = outcome.handling
    return refusal


def _is_same_request(call: Invocation, earlier: Call) -> bool:
    if earlier.request_digest == (given := request_digest(call)):
        return True
    sent = _digest(call, earlier.capability, jsontext.sorted_dumps(earlier.arguments()))
    is_valid = call.checks.arguments is not None
    return sent == given or (
        is_valid and sent == _digest(call, call.capability, call.encoded_arguments)
    )


def _whole_as_int(text: str) -> float | int:
    return int(text[:-2]) if text.endswith(".0") else float(text)


_decode_whole_as_int = msgspec.json.Decoder(float_hook=_whole_as_int).decode


def _digest(call: Invocation, name: str, encoded_arguments: bytes) -> str:
    if b".0" in encoded_arguments:  # 5 and 5.0 count as the same amount.
        encoded_arguments = jsontext.dumps(_decode_whole_as_int(encoded_arguments))
    return call.owner.digest(b"call", name, msgspec.Raw(encoded_arguments))


@batched
async def _find_earlier(probes: list[dict[str, Any]]) -> list[tuple[bool, Call] | None]:
    """For each probe, the earlier call if there is one, and whether it has the same message id."""
    numbered = [{"position": position, **probe} for position, probe in enumerate(probes)]
    rows = await postgres.rows(_EARLIER, postgres.json_batch(numbered))
    found = {row[0]: (row[1], store.from_row(row[2:])) for row in rows}
    return [found.get(position) for position in range(len(probes))]
