"""Building a call's audit row: first what was asked, and then how it ended."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from acl.callers import UNRESTRICTED
from audit.echo_masking import mask_echoed_values
from audit.masking import Masker, mask_text
from audit.writer import Row, commit_call
from gateway.checks import labels
from gateway.invocation import Invocation
from gateway.outcomes import Execution, Outcome, start_of
from runtime import jsontext, keyring
from runtime.tracing import traced

_MAX_SUMMARY = 500
# With no capability, there is no schema to say which values are sensitive, so all are masked.
_MASK_ALL_VALUES = Masker(None, None, fields_only=True)


def of_request(call: Invocation) -> Row:
    """The columns that are known before the call is sent."""
    caller, checks, named = call.caller, call.checks, call.checks.named
    restrictions, is_valid = caller.restrictions, checks.arguments is not None
    arguments = checks.arguments if is_valid else call.request.arguments
    known = call.encoded_arguments if is_valid else call.encoded_request
    encoded = known or jsontext.sorted_dumps(arguments)
    row = {
        "timestamp": datetime.fromtimestamp(call.started, UTC),
        "call_id": call.call_id,
        "parent_call_id": call.parent_call_id,
        "trace_id": call.trace_id,
        "session_id": call.session_id,
        "door": call.request.interface,
        "agent_name": caller.agent.name,
        "key_id": caller.key_id,
        "user_id": call.user_id,
        "user_verified": restrictions.user is not None,
        "tenant": restrictions.tenant or "",
        "narrowing": None if restrictions is UNRESTRICTED else msgspec.to_builtins(restrictions),
        "tool_name": named.name if named else mask_text(checks.name),
        "version": named.version if named else None,
        "connector": named.connector.name if named else "",
        "input_args": _masker(call).arguments(arguments),
        "args_digest": keyring.current().digest(b"arguments", encoded).hex(),
        "args_validated": is_valid,
        "rule": checks.rule,
        "approvers": (),
        "rejected_by": "",
        "settled_by": "",
        "cost": checks.tool.spec.cost if checks.tool else 0,
    }
    if call.snapshot.policy.rule_index.uses_labels:
        row["session_key"] = labels.sessions_of(caller, call.session_id)[0].key
        row["session_labels"] = sorted(call.labels) or None
    return row


def ending(record: Row, execution: Execution, call: Invocation | None = None) -> Row:
    """The columns that say how it ended.

    Without `call` there is no schema to mask by, so nothing that the upstream said is kept.
    """
    outcome = execution.outcome
    if (answer := _upstreams_answer(outcome)) is None or call is None:
        summary = _own_message(outcome)
    else:
        summary = _masker(call).summary(answer)
    if call:
        arguments = call.checks.arguments or call.request.arguments
        summary = mask_echoed_values(summary, arguments, record["input_args"])
    if upstream_status := outcome.error.details.get("upstream_status") if outcome.error else None:
        summary = f"{upstream_status} {summary}"
    row = {
        "status": outcome.status,
        "error_code": outcome.error.code if outcome.error else "",
        "output_summary": summary,
        "upstream_status": upstream_status,
        "attempts": execution.attempts,
        "duration_ms": outcome.metadata.duration_ms or 0,
        "cost": record["cost"] if execution.sent else 0,
    }
    if call and (call.labels or record.get("session_labels")):  # A waiting call is checked again.
        row["session_labels"] = sorted(call.labels) or None
    if outcome.handling and outcome.handling.labels:
        row["data_labels"] = sorted(outcome.handling.labels)
    return row


@traced("audit")
async def commit(call: Invocation, execution: Execution, **overrides: Any) -> None:
    """Audit a call that is not stored. A stored call is audited by its change of state."""
    row = of_request(call)
    row |= ending(row, execution, call)
    row |= overrides
    await commit_call(row)


def _masker(call: Invocation) -> Masker:
    return call.checks.named.masker if call.checks.named else _MASK_ALL_VALUES


def _upstreams_answer(outcome: Outcome) -> Any:
    if not outcome.error:
        return start_of(outcome.data)
    body = outcome.error.details.get("body")
    return body and jsontext.loads_or_text(body)


def _own_message(outcome: Outcome) -> str:
    details = outcome.error.details if outcome.error else {}
    if outcome.code == 202 or "body" in details:
        return ""
    if "problems" in details:  # Only the paths are kept, since a message may quote a value.
        paths = ", ".join(problem["path"] or "(all)" for problem in details["problems"])
        return mask_text(f"Problems with: {paths}"[:_MAX_SUMMARY])
    return mask_text((outcome.message or "")[:_MAX_SUMMARY])
