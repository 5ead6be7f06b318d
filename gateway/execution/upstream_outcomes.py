"""What an upstream's answer, or the lack of one, means for a call, in words for a model."""

import math
from typing import Any

from msgspec import UNSET

from connectors import large_replies
from connectors.base import (
    Answered,
    ChainCutOff,
    Outbound,
    PerhapsSent,
    SendError,
    TooLarge,
    ToolFailed,
)
from connectors.http.client import TLS_REFUSED, UNREACHABLE
from connectors.large_replies import SUCCEEDED_UNREAD, TooComplex, transform
from connectors.redaction import Redactor
from connectors.values import BadValue
from gateway import outcomes
from gateway.execution import answers
from gateway.execution.call_files import WITHHELD, CallFiles
from gateway.outcomes import NO_DATA, Code, Outcome
from gateway.results.redaction.detectors import start_of_last_word
from gateway.results.redaction.replies import MAX_QUOTE, PERHAPS_CUT
from registry.catalogue import Tool
from runtime import large_json

MAX_ERROR_BODY = 2000

_MAY_HAVE_APPLIED = (
    "The action may still have taken effect, in whole or in part: tell the user so. Do not send "
    "the same call again. Make a corrected call only once the error or a check shows that nothing "
    "was done."
)


class TimedOut(PerhapsSent):
    pass


class CallerLeft(PerhapsSent):
    def __init__(self) -> None:
        super().__init__("the caller stopped waiting", transient=False)


async def on_answer(tool: Tool, data: Any, outbound: Outbound, redact: Redactor) -> Outcome:
    """The upstream says that it worked. Raises `TooComplex`."""
    spec, lacks_evidence, mismatch = tool.spec, False, None
    may_be_chunks = outbound.is_chunks is not False
    steps = answers.Steps(redact, may_be_chunks, spec.evidence, spec.result, tool.output_check)
    try:
        if (steps.reads_values or redact.has_secrets) and (found := await _examine(data, steps)):
            data, lacks_evidence, mismatch = found
        if lacks_evidence:
            return _without_evidence(tool, data)
        outcome = outcomes.success(data)
        await _add_rest_of_reply(outcome, tool, outbound, redact)
    except TooComplex:
        if tool.effect == "read" or spec.evidence:
            raise
        outcome = outcomes.without_data(outcomes.success(None), SUCCEEDED_UNREAD)
    outcome.metadata.output_mismatch = mismatch
    return outcome


def on_error(tool: Tool, error: SendError, in_doubt: bool, redact: Redactor) -> Outcome:
    """`in_doubt` is whether any attempt may have taken effect without reporting how it ended."""
    cause = redact(str(error))
    if len(cause) >= PERHAPS_CUT:  # No rule could recognise a value that its connector has cut.
        cause = f"{cause[: start_of_last_word(cause)]}…"
    details: dict[str, Any] = {"upstream_status": error.status} if error.status else {}
    if isinstance(error, Answered):
        details["body"] = redact(error.body)[:MAX_ERROR_BODY]
    if in_doubt and tool.effect != "read":
        return outcomes.unknown(f"the service was called, but {cause}", **details)
    may_have_applied = isinstance(error, ToolFailed) and tool.effect != "read"
    if isinstance(error, ChainCutOff):
        cut_off = outcomes.chain_too_deep()
        if not may_have_applied:
            return cut_off
        message = f"{cut_off.message} {_MAY_HAVE_APPLIED}"
        return outcomes.failure(Code.CHAIN_TOO_DEEP, message, may_have_applied=True)
    if isinstance(error, BadValue):
        message = f"Nothing was done: {cause}. Correct it and call again."
        problem = {"path": error.name, "message": redact(error.cause)}
        return outcomes.failure(Code.VALIDATION_ERROR, message, problems=[problem])
    if isinstance(error, TooLarge):
        advice = "Give fewer or shorter ones."
        return outcomes.failure(Code.TOO_LARGE, f"Nothing was sent: {cause}. {advice}")
    if isinstance(error, CallerLeft):
        return outcomes.failure(Code.CANCELLED, "The caller left before the call ended.")
    if cause in (UNREACHABLE, TLS_REFUSED):  # Other unsent calls' errors may quote the upstream.
        details["unreachable"] = True
    if error.retry_after:
        details["retry_after"] = math.ceil(min(error.retry_after, 86400))
    said = f": {details['body'][:MAX_QUOTE]}" if details.get("body") else ""
    if may_have_applied:
        details["may_have_applied"], advice = True, _MAY_HAVE_APPLIED
    else:
        closing = NO_DATA if tool.effect == "read" else "Nothing was changed: tell the user so."
        advice = f"{_advice(tool, error)} {closing}"
    return outcomes.failure(
        Code.TIMEOUT if isinstance(error, TimedOut) else Code.UPSTREAM_ERROR,
        f"The call to the service behind '{tool.name}' failed: {cause}{said}. {advice}",
        retryable=error.transient,
        **details,
    )


def is_definite_answer(error: SendError) -> bool:
    """Whether the upstream works, and refused this call for good or reported the tool's error."""
    return isinstance(error, ToolFailed) or (error.refused and not error.transient)


def not_set_up(reason: str) -> Outcome:
    return outcomes.failure(
        Code.UNAVAILABLE,
        f"This tool is not set up, so nothing was sent: {reason}. An operator must put that right. "
        + NO_DATA,
        retryable=False,
    )


async def _examine(data: Any, steps: answers.Steps) -> answers.Examined | None:
    if size := large_json.size_of(data):
        return await large_replies.run(size, answers.examine_large, data, steps)
    return answers.examine(data, steps)


def _without_evidence(tool: Tool, data: Any) -> Outcome:
    cause = f"the service's reply lacks '{tool.spec.evidence}', which a real success has"
    if tool.effect == "read":
        return outcomes.failure(Code.UPSTREAM_ERROR, f"The call failed: {cause}. {NO_DATA}")
    return outcomes.unknown(cause, result=data)


async def _add_rest_of_reply(
    outcome: Outcome, tool: Tool, outbound: Outbound, redact: Redactor
) -> None:
    """A `result` path limits what the agent sees, so it hides all but the headers named with it."""
    spec = tool.spec
    outcome.message = outbound.reply_message or UNSET
    if isinstance(outbound.files, CallFiles) and outbound.files.has_withheld:
        outcome.message = f"{outbound.reply_message} {WITHHELD}".lstrip()
    if outbound.reply_content and not spec.result:
        outcome.content = await transform(redact.result, outbound.reply_content)
    if outbound.reply_original and not spec.result:
        outcome.original = await transform(answers.redact_members, outbound.reply_original, redact)
    headers = outbound.reply_headers
    if headers and spec.result:
        named = set(map(str.lower, getattr(spec, "reply_headers", ())))
        headers = {name: value for name, value in headers.items() if name in named}
    if headers:  # A link often repeats the request's query, with any key that was in it.
        outcome.headers = {name: redact(value) for name, value in headers.items()}


def _advice(tool: Tool, error: SendError) -> str:
    if is_definite_answer(error):
        return "If its answer shows a mistake in the arguments, correct it and call again."
    if error.refused and tool.effect != "read":
        return "It may work later, as a new call with a new message_id."
    return "It may work later." if error.transient else "Calling again will not help."
