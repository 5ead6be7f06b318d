"""Asking hooks whether a caller may have what an upstream answered."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from django.db.models.functions import Now
from msgspec import UNSET
from msgspec.structs import replace

from acl.hooks.compiled import hooks_at
from connectors.base import error_body
from connectors.files import FILE_PREFIX, File
from gateway import outcomes
from gateway.hooks import protocol
from gateway.hooks.answers import NoAnswer
from gateway.hooks.protocol import Verdict
from gateway.invocation import Invocation
from gateway.models import Blob
from gateway.outcomes import NO_DATA, NO_HANDLING, Code, Handling, Outcome
from gateway.results import handling, storage
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm

# The keys under which an error's details hold what the upstream said.
_UPSTREAM_KEYS = ("body", "result")


async def ask_hooks(call: Invocation, outcome: Outcome) -> Outcome:
    """The outcome as its hooks leave it. Nothing has been stored or given out yet."""
    names = hooks_at(call.snapshot.hooks, call.checks.controls, "result")
    if not (names and handling.may_quote_upstream(outcome)):
        return outcome
    original = outcome
    verdicts: list[Verdict] = []
    for name in names:
        verdicts.append(verdict := await _ask(call, name, outcome, _labels_of(verdicts)))
        if verdict.answer.action == "allow" and verdict.answer.result is not UNSET:
            outcome = _replaced(call, outcome, verdict.answer.result)
            await _discard_files(call)

    if denials := [one for one in verdicts if one.answer.action != "allow"]:
        outcome = _withheld(call, outcome, denials)
        await _discard_files(call)
    else:
        replacing = [one for one in verdicts if one.answer.result is not UNSET]
        _append(outcome, [one.sentence("replaced the result") for one in replacing])

    demanded = Handling(_labels_of(verdicts))
    _append(outcome, quoted := protocol.quoted_messages(denials or verdicts))
    # A replacement or a message may hold parts of the upstream's own result.
    if outcome is not original and (quoted or not denials):
        demanded |= await handling.of_result(call, original)
    outcome.handling = UNSET if demanded == NO_HANDLING else demanded
    return outcome


async def _ask(call: Invocation, name: str, outcome: Outcome, added: Iterable[str]) -> Verdict:
    try:
        files = await protocol.with_contents(await _kept_files(call))
    except NoAnswer as problem:
        return Verdict.unanswered(name, problem)
    except BackendUnavailable as error:
        return Verdict.unanswered(name, f"the gateway cannot reach its {error}")
    return await protocol.ask_about(call, name, {*call.labels, *added}, _shown(outcome) | files)


def _labels_of(verdicts: Iterable[Verdict]) -> frozenset[str]:
    return frozenset(word for one in verdicts for word in one.answer.labels or ())


def _shown(outcome: Outcome) -> dict[str, Any]:
    """Every part of an outcome that its caller would get from the upstream."""
    error = outcome.error
    details = error.details if error else {}
    result = next((details[key] for key in _UPSTREAM_KEYS if key in details), outcome.data)
    rest = {
        "error": error and error.code,
        "message": outcome.message,
        "content": outcome.content,
        "headers": outcome.headers,
        "mcp_result": outcome.original,
    }
    return {"result": result} | {key: part for key, part in rest.items() if part}


def _replaced(call: Invocation, outcome: Outcome, result: Any) -> Outcome:
    bare = _without_upstream_data(call, outcome)
    if not (bare.error and outcome.error):
        bare.data, bare.message = result, UNSET
    elif "result" in outcome.error.details:
        bare.error.details["result"] = result
    else:
        bare.error.details["body"] = result if isinstance(result, str) else error_body(result)
    return bare


def _withheld(call: Invocation, outcome: Outcome, denials: list[Verdict]) -> Outcome:
    """A write keeps its status, so that the reply says truly whether it was done."""
    if call.tool.effect == "read" and not outcome.error:
        withheld = outcomes.failure(Code.DENIED, NO_DATA, hook=denials[0].hook)
        call.checks = replace(call.checks, rule=denials[0].rule)
    else:
        withheld = _without_upstream_data(call, outcome)
    withheld.message = " ".join([*map(_reason, denials), str(withheld.message)])
    return withheld


def _reason(denial: Verdict) -> str:
    if denial.answer.action == "deny":
        return denial.sentence("withheld the result")
    return denial.sentence("withheld the result: it asked for approval after the call was sent")


def _without_upstream_data(call: Invocation, outcome: Outcome) -> Outcome:
    """The same status, with a new message, since an error's message quotes the upstream."""
    details = outcome.error.details if outcome.error else {}
    if not outcome.error:
        message = "The action was done: tell the user so. Do not send it again."
    elif outcome.status == "unknown":
        message = str(outcomes.unknown("the service's answer does not show it").message)
    elif call.tool.effect == "read":
        message = f"The call failed. {NO_DATA}"
    elif details.get("may_have_applied"):
        message = "The call failed, but may have taken effect: tell the user so. Do not repeat it."
    else:
        message = "The call failed. Nothing was changed: tell the user so."
    bare = outcomes.without_data(outcome, message)
    bare.metadata.output_mismatch = None
    if bare.error:
        bare.error.details = {k: v for k, v in details.items() if k not in _UPSTREAM_KEYS}
    return bare


def _append(outcome: Outcome, sentences: list[str]) -> None:
    if sentences:
        outcome.message = " ".join([outcome.message, *sentences] if outcome.message else sentences)


async def _kept_files(call: Invocation) -> dict[str, File]:
    if not call.kept_files:
        return {}
    blobs = await run_orm(lambda: list(Blob.objects.filter(pk__in=call.kept_files)))
    return {
        FILE_PREFIX + one.id: File(one.name, one.content_type, one.size, partial(storage.read, one))
        for one in blobs
    }


async def _discard_files(call: Invocation) -> None:
    if call.kept_files:
        files, call.kept_files = Blob.objects.filter(pk__in=call.kept_files), ()
        # If this fails, the caller still has no reference with which to ask for them.
        with suppress(BackendUnavailable):
            await run_orm(lambda: files.update(expires_at=Now()))
