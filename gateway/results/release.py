"""The one way out for data.

Every reply, chunk, poll, cancellation, repeat, callback, stored result and file leaves through this
module. `may_read` decides who gets stored data, and `_release` prepares whatever is sent. Secrets
are redacted earlier, by the executor, so that they are never stored.
"""

from collections.abc import AsyncIterator, Collection
from typing import Any

from django.db.models.functions import Now
from msgspec import UNSET

from acl import decision
from acl.callers import Caller
from connectors.files import FILE_PREFIX
from gateway import outcomes
from gateway.invocation import MODEL_INTERFACES, Invocation
from gateway.models import Blob, Call
from gateway.outcomes import Outcome
from gateway.results import storage, stored_results, summaries
from gateway.results.summaries import Source
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.specs import MAX_RESULT_CHARS
from runtime.orm_threads import run_orm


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
    return stored.outcome() if may_read(snapshot, caller, stored) else _without_data(stored)


async def reply(call: Invocation, outcome: Outcome) -> Outcome:
    """The reply to the request that made a call, or that repeated an earlier one."""
    request = call.request
    limit = request.max_result_chars or _limit(request.interface, call.checks.named)
    return await _release(outcome, call, limit)


async def chunk(call: Invocation, data: Any) -> Any:
    return (await _release(outcomes.success(data), call)).data


async def poll(snapshot: Snapshot, caller: Caller, stored: Call) -> Outcome:
    """A stored call's reply as it now stands, for a caller that follows or cancels it."""
    limit = _limit(stored.interface, snapshot.catalogue.tools.get(stored.capability))
    return await _release(readable_outcome(snapshot, caller, stored), stored, limit)


async def callback(snapshot: Snapshot, caller: Caller | None, stored: Call) -> Outcome:
    """`caller` is None if the key or the sign-in that made the call no longer works."""
    outcome = readable_outcome(snapshot, caller, stored) if caller else _without_data(stored)
    return await _release(outcome, stored)


async def find_blobs(
    snapshot: Snapshot, caller: Caller, references: Collection[str]
) -> dict[str, Blob]:
    """Files and stored results by reference. Someone else's is absent, as an expired one is."""
    wanted = {ref.removeprefix(FILE_PREFIX): ref for ref in references if ref.isprintable()}
    blobs = await run_orm(lambda: list(Blob.objects.filter(pk__in=wanted, expires_at__gt=Now())))
    return {wanted[blob.id]: blob for blob in blobs if may_read(snapshot, caller, blob)}


async def stored_result(blob: Blob, part: stored_results.Part) -> Outcome:
    """Part of a result that `find_blobs` gave."""
    return await _release(await stored_results.read(blob, part), blob)


def file(blob: Blob, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
    """The bytes of a file that `find_blobs` gave."""
    return storage.read(blob, start, end)


async def _release(outcome: Outcome, source: Source, limit: int | None = None) -> Outcome:
    if outcome.metadata.dropped:
        names = ", ".join(map(repr, outcome.metadata.dropped))
        note = f"This tool has no argument {names}, so that was ignored."
        outcome.message = f"{outcome.message} {note}" if outcome.message else note
    if limit:
        await summaries.store_and_summarise(outcome, source, limit)
    if outcome.metadata.result_ref:
        outcome.original = UNSET
    return outcome


def _limit(interface: str, tool: Tool | None) -> int | None:
    """The length past which a result is summarised. By default, only a model's result is."""
    if interface not in MODEL_INTERFACES:
        return None
    return tool.spec.max_result_chars if tool else MAX_RESULT_CHARS


def _without_data(stored: Call) -> Outcome:
    outcome = stored.outcome()
    if not stored.pending:
        outcome.data, outcome.content, outcome.headers = None, UNSET, UNSET
        outcome.original = UNSET
        outcome.message = f"This call's state is {stored.state}. You may no longer see its details."
        if outcome.error:
            outcome.error.details = {}
    return outcome
