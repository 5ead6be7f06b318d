"""The one way out for data.

Every reply, chunk, poll, cancellation, repeat, callback, stored result and file leaves through this
module. `may_read` decides who gets stored data, and `_release` prepares whatever is sent. The
data's labels are committed first, and what the rules hide is redacted. A connector's own secrets
are redacted earlier, by the executor, so that they are never stored.
"""

from collections.abc import AsyncIterator, Collection
from typing import Any

import msgspec
from django.db.models.functions import Now
from msgspec import UNSET

from acl import decision
from acl.callers import Caller
from connectors.files import FILE_PREFIX
from gateway import outcomes
from gateway.checks import labels
from gateway.invocation import MODEL_INTERFACES, Invocation, Origin
from gateway.models import Blob, Call
from gateway.outcomes import NO_HANDLING, Handling, Outcome
from gateway.results import handling, storage, stored_parts, stored_results, summaries
from gateway.results.redaction import replies
from gateway.results.summaries import Source
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.specs import MAX_RESULT_CHARS
from runtime.errors import BackendUnavailable
from runtime.offload import LimitExceeded
from runtime.orm_threads import run_orm

_TOO_COMPLEX = (
    "The call has ended, but its result is withheld: a rule hides some kinds of data, and the "
    "result is too large to search for them. Tell the user so. Calling again will not help."
)


def may_read(snapshot: Snapshot, caller: Caller, row: Call | Blob) -> bool:
    """Only the owner may, and only while the rules still give it the capability."""
    if row.owner != caller.owner:
        return False
    if not row.capability:  # It is an upload.
        return True
    roles = caller.agent.roles_in(caller.restrictions.session_id or row.session_id)
    rules, tool = snapshot.policy.rule_index, snapshot.catalogue.tools.get(row.capability)
    if not decision.authorize_name(rules, caller, roles, row.capability, tool).allowed:
        return False
    if tool and tool.spec.resources and isinstance(row, Call):
        return decision.argument_outside_hint(caller, tool, row.arguments()) is None
    return True


def readable_outcome(snapshot: Snapshot, caller: Caller, stored: Call) -> Outcome:
    """A stored call's outcome, without the upstream's data if access was lost. Not yet released."""
    if not may_read(snapshot, caller, stored):
        return _without_data(stored)
    if handling.may_quote_upstream(outcome := stored.outcome()):
        demanded = handling.demanded_now(snapshot, caller, stored)
        outcome.handling = demanded | (outcome.handling or NO_HANDLING)
    return outcome


async def reply(call: Invocation, outcome: Outcome) -> Outcome:
    """The reply to the request that made a call, or that repeated an earlier one."""
    request = call.request
    limit = request.max_result_chars or _limit(request.interface, call.checks.named)
    return await _release(outcome, call, call.caller, limit)


async def chunk(call: Invocation, data: Any) -> Any:
    """Raises `BackendUnavailable` if its labels cannot be committed."""
    return await replies.chunk(await _label_early(call), data)


async def question(call: Invocation, params: dict[str, Any]) -> dict[str, Any]:
    """An upstream's question to the user. Raises `BackendUnavailable`, as `chunk` does."""
    return await replies.question(await _label_early(call), params)


async def poll(
    snapshot: Snapshot, caller: Caller, stored: Call, limit: int | None = None
) -> Outcome:
    """A stored call's reply as it now stands, for a caller that follows or cancels it."""
    tool = snapshot.catalogue.tools.get(stored.capability)
    limit = limit or stored.max_result_chars or _limit(stored.interface, tool)
    return await _release(readable_outcome(snapshot, caller, stored), stored, caller, limit)


async def callback(snapshot: Snapshot, caller: Caller | None, stored: Call) -> Outcome:
    """`caller` is None if the key or the sign-in that made the call no longer works."""
    outcome = readable_outcome(snapshot, caller, stored) if caller else _without_data(stored)
    return await _release(outcome, stored, caller and caller.naming(stored.session_id))


async def find_blobs(
    snapshot: Snapshot, caller: Caller, references: Collection[str]
) -> dict[str, Blob]:
    """Files and stored results by reference. Someone else's is absent, as an expired one is.

    The caller's session gets their labels. Raises `BackendUnavailable`.
    """
    wanted = {ref.removeprefix(FILE_PREFIX): ref for ref in references if ref.isprintable()}
    blobs = await run_orm(lambda: list(Blob.objects.filter(pk__in=wanted, expires_at__gt=Now())))
    found = {}
    for blob in blobs:
        applied, demanded = handling.of_blob(blob), handling.demanded_now(snapshot, caller, blob)
        # One that was stored before a rule began to redact it cannot be given out any more.
        if may_read(snapshot, caller, blob) and applied.redacts_all_of(demanded):
            await _label(caller, applied | demanded, blob)
            blob.handling = msgspec.to_builtins(applied | demanded)
            found[wanted[blob.id]] = blob
    return found


async def stored_result(blob: Blob, part: stored_results.Part) -> Outcome:
    """Part of a result that `find_blobs` gave."""
    return await stored_results.read(blob, part)


def file(blob: Blob, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
    """The bytes of a file that `find_blobs` gave."""
    return storage.read(blob, start, end)


async def _release(
    outcome: Outcome, source: Invocation | Call, caller: Caller | None, limit: int | None = None
) -> Outcome:
    demanded, outcome.handling = outcome.handling or NO_HANDLING, UNSET
    agent = source.caller.agent.id if isinstance(source, Invocation) else source.agent_id
    try:
        if demanded.labels and caller:
            await _label(caller, demanded, source)
        if isinstance(source, Call) or outcome.metadata.replayed or outcome.error:
            outcome = await stored_parts.load(outcome, agent)
        if demanded.redacts:
            outcome = await replies.outcome(demanded, outcome, agent)
    except BackendUnavailable as error:
        return _withheld(outcome, error, is_stored=_is_stored(source))
    except LimitExceeded:
        outcome.metadata.output_mismatch = None
        return outcomes.without_data(outcome, _TOO_COMPLEX)
    if outcome.metadata.dropped:
        names = ", ".join(map(repr, outcome.metadata.dropped))
        note = f"This tool has no argument {names}, so that was ignored."
        outcome.message = f"{outcome.message} {note}" if outcome.message else note
    if limit:
        await summaries.store_and_summarise(outcome, source, demanded, limit)
    if outcome.metadata.result_ref:
        outcome.original = UNSET
    return outcome


async def _label_early(call: Invocation) -> Handling:
    """Commit the labels of data that leaves before the call ends.

    The session already has those of the files in its arguments, and of its nested calls.
    """
    demanded = handling.before_result(call)
    await _label(call.caller, demanded, call)
    return demanded


async def _label(caller: Caller, demanded: Handling, source: Source) -> None:
    """Commit the data's labels to the session of the caller who is about to get it."""
    if not demanded.labels:
        return
    is_own_call = isinstance(source, Invocation) and not source.request.inherits_session
    named = source.session_id if is_own_call else caller.named_session
    sessions = labels.sessions_of(caller, named)
    if not (is_own_call or named):
        # A program that names no session here may still be in the one that made the call.
        sessions += labels.sessions_of(caller, source.session_id)
    origin = Origin(source.call_id, source.capability)
    await labels.add(caller, list(dict.fromkeys(sessions)), dict.fromkeys(demanded.labels, origin))


def _is_stored(source: Invocation | Call) -> bool:
    return isinstance(source, Call) or not source.checks.tool or source.tool.effect != "read"


def _withheld(outcome: Outcome, error: BackendUnavailable, *, is_stored: bool) -> Outcome:
    """A stored call keeps its status, so that the reply says truly whether a write was done."""
    outcome.metadata.output_mismatch = None  # It names a field of the result.
    if not is_stored:
        unavailable = outcomes.unavailable(error)
        unavailable.metadata = outcome.metadata
        return unavailable
    ending = "failed, and may have taken effect" if outcome.error else "succeeded"
    return outcomes.without_data(
        outcome,
        f"This call {ending}. Do not send it again. The gateway cannot reach its {error} just now, "
        f"so it cannot show the details yet. They will be at /calls/{outcome.metadata.call_id}.",
    )


def _limit(interface: str, tool: Tool | None) -> int | None:
    """The length past which a result is summarised. By default, only a model's result is."""
    if interface not in MODEL_INTERFACES:
        return None
    return tool.spec.max_result_chars if tool else MAX_RESULT_CHARS


def _without_data(stored: Call) -> Outcome:
    message = f"This call's state is {stored.state}. You may no longer see its details."
    outcome = stored.outcome()
    outcome.metadata.output_mismatch = None
    return outcome if stored.pending else outcomes.without_data(outcome, message)
