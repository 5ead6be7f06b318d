"""The one shape of every reply, and the error codes in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

import msgspec
from django.conf import settings
from msgspec import UNSET, UnsetType

from acl.requirements import Requirement
from runtime.jsontext import LargeJson

NO_DATA = "No data was obtained: tell the user so, and do not invent any."
_NOT_DONE = "Nothing was done: tell the user so."
# The key of a reference to a stored part. An upstream could write it, but could not guess an id.
_STORED_PART = "reach-stored-part"


class Code(StrEnum):
    status: int
    retryable: bool

    def __new__(cls, name: str, status: int = 0, retryable: bool = False) -> "Code":
        code = str.__new__(cls, name)
        code._value_, code.status, code.retryable = name, status, retryable
        return code

    BAD_REQUEST = "BAD_REQUEST", 400
    UNAUTHENTICATED = "UNAUTHENTICATED", 401
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED", 402
    DENIED = "DENIED", 403
    REJECTED = "REJECTED", 403
    NOT_FOUND = "NOT_FOUND", 404
    DUPLICATE = "DUPLICATE", 409
    EXPIRED = "EXPIRED", 410
    CANCELLED = "CANCELLED", 410
    SUPERSEDED = "SUPERSEDED", 410
    TOO_LARGE = "TOO_LARGE", 413
    VALIDATION_ERROR = "VALIDATION_ERROR", 422
    UNSAFE_ARGUMENT = "UNSAFE_ARGUMENT", 422
    IDEMPOTENCY_MISMATCH = "IDEMPOTENCY_MISMATCH", 422
    CHAIN_TOO_DEEP = "CHAIN_TOO_DEEP", 422
    # A 4xx, so that no HTTP client sends the write again.
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN", 424
    CONNECT_REQUIRED = "CONNECT_REQUIRED", 428
    RATE_LIMITED = "RATE_LIMITED", 429, True
    INTERNAL = "INTERNAL", 500
    UPSTREAM_ERROR = "UPSTREAM_ERROR", 502
    BUSY = "BUSY", 503, True
    CIRCUIT_OPEN = "CIRCUIT_OPEN", 503, True
    UNAVAILABLE = "UNAVAILABLE", 503, True
    TIMEOUT = "TIMEOUT", 504, True


class Error(msgspec.Struct):
    code: Code
    retryable: bool
    details: dict[str, Any]


class Metadata(msgspec.Struct, omit_defaults=True):
    """Each field is present only where it applies."""

    call_id: str | None = None
    trace_id: str | None = None
    duration_ms: int | None = None
    source_connector: str | None = None
    version: int | None = None
    dropped: list[str] | None = None
    replayed: bool | None = None
    confirmed_by: str | None = None
    confirm_url: str | None = None
    approvals: list[dict[str, str]] | None = None
    output_mismatch: str | None = None
    result_ref: str | None = None
    next_offset: int | None = None


class Handling(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the rules demand of one call's data, wherever and whenever it is read."""

    labels: frozenset[str] = frozenset()
    redact: frozenset[str] = frozenset()
    redact_fields: frozenset[str] = frozenset()
    # For redaction: whether a list in the data holds a stream's chunks, if that is known.
    is_chunks: bool | None = None

    def __or__(self, other: "Handling") -> "Handling":
        return Handling(
            self.labels | other.labels,
            self.redact | other.redact,
            self.redact_fields | other.redact_fields,
            other.is_chunks if self.is_chunks is None else self.is_chunks,
        )

    def redacts_all_of(self, other: "Handling") -> bool:
        return self.redact >= other.redact and self.redact_fields >= other.redact_fields

    @property
    def redacts(self) -> bool:
        return bool(self.redact or self.redact_fields)


NO_HANDLING = Handling()


class Outcome(msgspec.Struct):
    """`code` is 0 only when the call is done and succeeded; otherwise it is the HTTP status."""

    code: int
    status: Literal["ok", "error", "unknown", "awaiting_approval", "queued", "running"]
    data: Any
    metadata: Metadata
    message: str | UnsetType = UNSET
    error: Error | UnsetType = UNSET
    # The content blocks of an MCP result that `data` does not hold.
    content: list[Any] | UnsetType = UNSET
    # Headers of an HTTP reply, such as the link to its next page.
    headers: dict[str, str] | UnsetType = UNSET
    # An MCP tool's result as it came. Only a call that was made at /mcp has it.
    original: dict[str, Any] | UnsetType = UNSET
    # It is stored with the data, and `results.release` removes it before a caller gets this.
    handling: Handling | UnsetType = UNSET

    @property
    def has_upstream_data(self) -> bool:
        """Whether it holds anything that an upstream said."""
        if self.error is UNSET:
            return self.code == 0
        return not self.error.details.keys().isdisjoint(("body", "result", "first_call"))

    def has_code(self, code: Code) -> bool:
        return self.error is not UNSET and self.error.code is code


@dataclass(slots=True)
class Execution:
    """An outcome, with how often the upstream was tried."""

    outcome: Outcome
    attempts: int = 0
    # Whether any attempt may have reached the upstream.
    sent: bool = False


def success(data: Any) -> Outcome:
    return Outcome(0, "ok", data, Metadata())


def failure(code: Code, message: str, *, retryable: bool | None = None, **details: Any) -> Outcome:
    error = Error(code, code.retryable if retryable is None else retryable, details)
    status: Literal["error", "unknown"] = "unknown" if code is Code.OUTCOME_UNKNOWN else "error"
    return Outcome(code.status, status, None, Metadata(), message, error)


def unknown(cause: str, **details: Any) -> Outcome:
    return failure(
        Code.OUTCOME_UNKNOWN,
        f"It is not known whether this action took effect: {cause}. Do not send it again, and do "
        "not say that it succeeded or failed. Tell the user that the outcome is being checked.",
        **details,
    )


def without_data(outcome: Outcome, message: str) -> Outcome:
    """The same status, with nothing that the upstream said."""
    error = outcome.error and Error(outcome.error.code, outcome.error.retryable, {})
    return Outcome(outcome.code, outcome.status, None, outcome.metadata, message, error)


def map_parts(outcome: Outcome, change: Callable[[Any], Any]) -> Outcome:
    """A copy in which `change` has replaced each part that may be a `LargeJson`."""
    return msgspec.structs.replace(
        outcome,
        data=change(outcome.data),
        content=outcome.content and change(outcome.content),
        original=outcome.original and change(outcome.original),
        error=outcome.error and _map_details(outcome.error, change),
    )


def parts_of(outcome: Outcome) -> list[Any]:
    """Each part that may be a `LargeJson`."""
    parts: list[Any] = []
    map_parts(outcome, parts.append)
    return parts


def reference_to(part: LargeJson) -> dict[str, Any]:
    """What a stored outcome holds in place of a large part."""
    return {_STORED_PART: part.id, "sample": part.sample}


def start_of(part: Any) -> Any:
    """The sample of a large part, or of the one that a reference stands for. Else the part."""
    if type(part) is LargeJson:
        return part.sample
    return part.get("sample") if stored_part_in(part) else part


def stored_part_in(value: Any) -> str | None:
    """The id of the large part that this value stands for, if it is a reference to one."""
    found = value.get(_STORED_PART) if type(value) is dict else None
    return found if isinstance(found, str) and found.isalnum() else None


def _map_details(error: Error, change: Callable[[Any], Any]) -> Error:
    details = dict(error.details)
    if "result" in details:
        details["result"] = change(details["result"])
    if first := details.get("first_call"):
        details["first_call"] = {
            key: _map_details(part, change) if isinstance(part, Error) else change(part)
            for key, part in first.items()
        }
    return Error(error.code, error.retryable, details)


def unavailable(service: Exception) -> Outcome:
    return failure(
        Code.UNAVAILABLE,
        f"The gateway cannot reach its {service} just now, so this request changed nothing. "
        f"Try again in a few seconds. {NO_DATA}",
        retry_after=1,
    )


def pending(state: str, call_id: str, requirements: Sequence[Requirement] = ()) -> Outcome:
    """It names every requirement, met or not, so that it is the same at each poll."""
    doing = "is queued and has not run yet" if state == "queued" else "is still running"
    advice = "Tell the user so; do not say that it is done, and do not send it again."
    url = None
    if state == "awaiting_approval":
        doing = f"needs {_awaited(requirements)} and has not run yet"
        advice += " Do not try to do the same in another way."
        if any(one.by_user for one in requirements):
            url = f"{settings.REACH_PUBLIC_URL}/me/confirm/{call_id}/"
            advice += f" Give the user the link {url} where only they can confirm or refuse it."
    message = f"This call {doing}. {advice} Its outcome will be at /calls/{call_id}."
    return Outcome(202, state, None, Metadata(confirm_url=url), message)  # type: ignore[arg-type]


def _awaited(requirements: Sequence[Requirement]) -> str:
    """It names no rule and no label, which would show a model what to avoid."""
    own = ["the user's confirmation"] if any(one.by_user for one in requirements) else []
    groups = (" or ".join(one.groups) or "approvers" for one in requirements if not one.by_user)
    if deciders := ", and from ".join(dict.fromkeys(groups)):
        own.append(f"a person's approval (from {deciders})")
    return " and ".join(own) or "a person's approval"


def chain_too_deep() -> Outcome:
    return failure(
        Code.CHAIN_TOO_DEEP,
        "This chain of agents calling agents grew too long and was cut off; it may be a loop. "
        f"Do not call again. {NO_DATA}",
    )


def rejected(comment: str) -> Outcome:
    said = f' They said: "{comment}"' if comment else ""
    message = f"A person rejected this call.{said} {_NOT_DONE} Do not send it again unchanged."
    return failure(Code.REJECTED, message, comment=comment)


def refused() -> Outcome:
    message = (
        f"The user refused this call. {_NOT_DONE} Do not send it again, and do not try to do the "
        "same in another way."
    )
    return failure(Code.REJECTED, message, comment="")


def expired() -> Outcome:
    return failure(Code.EXPIRED, f"This call was not approved or started in time. {_NOT_DONE}")


def cancelled() -> Outcome:
    return failure(Code.CANCELLED, f"This call was cancelled before it ran. {_NOT_DONE}")


def superseded() -> Outcome:
    return failure(
        Code.SUPERSEDED,
        f"The tool was changed or withdrawn while this call waited. {_NOT_DONE} "
        "If it is still wanted, list your tools and make a new call.",
    )


def needs_more_approval() -> Outcome:
    return failure(
        Code.SUPERSEDED,
        f"While this call waited, it came to need an approval that it does not have. {_NOT_DONE} "
        "If it is still wanted, make a new call, which will ask for that approval.",
    )


def no_longer_allowed() -> Outcome:
    return failure(Code.DENIED, f"Your access ended while this call waited. {_NOT_DONE}")


class Refusal(Exception):
    """Ends a request with nothing sent."""

    def __init__(self, code: Code, message: str, **details: Any) -> None:
        self.outcome = failure(code, message, **details)
