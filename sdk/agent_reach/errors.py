"""The exceptions for failed calls, one for each group of error codes."""

from typing import Any, ClassVar


class ReachError(Exception):
    """`message` is written for a model, and `reply` is all that the gateway said."""

    codes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, reply: dict[str, Any]) -> None:
        super().__init__(reply)
        self.reply = reply
        self.message: str = reply["message"]
        self.code: str = reply["error"]["code"]
        self.retryable: bool = reply["error"]["retryable"]
        self.details: dict[str, Any] = reply["error"]["details"]
        self.retry_after: float | None = self.details.get("retry_after")
        self.call_id: str | None = reply["metadata"].get("call_id")

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class BadRequest(ReachError):
    codes = ("BAD_REQUEST", "TOO_LARGE", "IDEMPOTENCY_MISMATCH")


class Unauthenticated(ReachError):
    codes = ("UNAUTHENTICATED",)


class BudgetExceeded(ReachError):
    codes = ("BUDGET_EXCEEDED",)


class Denied(ReachError):
    codes = ("DENIED",)


class Rejected(ReachError):
    """An approver rejected the call."""

    codes = ("REJECTED",)


class NotFound(ReachError):
    codes = ("NOT_FOUND",)


class Duplicate(ReachError):
    """`details["first_call"]` has the identical call that was just made."""

    codes = ("DUPLICATE",)


class NeverSent(ReachError):
    codes = ("EXPIRED", "CANCELLED", "SUPERSEDED")


class InvalidArguments(ReachError):
    codes = ("VALIDATION_ERROR", "UNSAFE_ARGUMENT")


class ChainTooDeep(ReachError):
    codes = ("CHAIN_TOO_DEEP",)


class OutcomeUnknown(ReachError):
    """A write may have happened. Do not send it again as a new call."""

    codes = ("OUTCOME_UNKNOWN",)


class ConnectRequired(ReachError):
    """An account must first be connected at `url`. The same `message_id` then works."""

    codes = ("CONNECT_REQUIRED",)

    @property
    def url(self) -> str:
        return str(self.details["url"])


class RateLimited(ReachError):
    codes = ("RATE_LIMITED",)


class UpstreamError(ReachError):
    codes = ("UPSTREAM_ERROR", "TIMEOUT")


class Unavailable(ReachError):
    """No write was sent."""

    codes = ("BUSY", "CIRCUIT_OPEN", "UNAVAILABLE")


class ConnectionLost(ReachError):
    """The request may have arrived. Sending it again with this `message_id` is safe."""

    codes = ("CONNECTION_LOST",)

    @property
    def message_id(self) -> str | None:
        return self.details.get("message_id")


def from_reply(reply: dict[str, Any]) -> ReachError:
    kinds = ReachError.__subclasses__()
    return next((kind for kind in kinds if reply["error"]["code"] in kind.codes), ReachError)(reply)


def local(code: str, message: str, *, retryable: bool = False, **details: Any) -> ReachError:
    """An error for which there is no reply from the gateway."""
    error = {"code": code, "retryable": retryable, "details": details}
    status = "unknown" if code in ConnectionLost.codes else "error"
    return from_reply({"status": status, "message": message, "metadata": {}, "error": error})
