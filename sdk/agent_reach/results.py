"""What the gateway sends back: the types that the client returns, and callbacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from agent_reach import errors

Vendor = Literal["openai", "anthropic", "gemini"]
Format = Vendor | Literal["openai-strict", "openai-responses", "openai-responses-strict"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Result:
    """A call that succeeded, or that is still `pending` and so has no `data` yet."""

    status: Literal["ok", "awaiting_approval", "queued", "running"]
    data: Any
    metadata: Json
    message: str = ""
    # The content blocks of an MCP result that `data` does not hold.
    content: list[Any] = field(default_factory=list)
    # Headers of an HTTP reply, such as `link`, by their names in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    # The session that the call named. Waiting for the call reads its data in that session.
    session_id: str | int | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, reply: Json, session_id: str | int | None = None) -> Self:
        """Raises the `ReachError` that a failed call's reply stands for."""
        if "error" in reply:
            raise errors.from_reply(reply)
        optional = {key: reply[key] for key in ("message", "content", "headers") if key in reply}
        return cls(
            reply["status"], reply["data"], reply["metadata"], session_id=session_id, **optional
        )

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def pending(self) -> bool:
        return not self.ok

    @property
    def call_id(self) -> str:
        return str(self.metadata["call_id"])

    @property
    def trace_id(self) -> str:
        return str(self.metadata["trace_id"])


@dataclass(frozen=True)
class Tool:
    """A capability as a model sees it. Its `name` has `__` for each dot, and works anywhere."""

    name: str
    description: str
    parameters: Json
    version: int
    forms: dict[Vendor, Json] = field(repr=False)

    def to_openai_schema(self) -> Json:
        return self.forms["openai"]

    def to_anthropic_schema(self) -> Json:
        return self.forms["anthropic"]

    def to_gemini_schema(self) -> Json:
        """One of a Gemini tool's `function_declarations`."""
        return self.forms["gemini"]


@dataclass(frozen=True)
class Capability:
    name: str
    description: str
    input_schema: Json
    effect: Literal["read", "idempotent_write", "write"]
    # Whether some or all calls need approval.
    sensitive: bool
    cost: float
    version: int
    health: Json
    output_schema: Json | None = None

    @classmethod
    def of(cls, listed: Json) -> Self:
        return cls(**{key.name: listed[key.name] for key in fields(cls) if key.name in listed})


@dataclass(frozen=True, kw_only=True)
class Candidate(Capability):
    needs_approval: bool
    # The payload's keys that this capability would ignore.
    dropped: list[str]
    # How this agent's similar requests failed.
    lessons: list[str]


@dataclass(frozen=True)
class Routing:
    """Make the call that follows under this `trace_id`, and the gateway learns from it."""

    candidates: list[Candidate]
    trace_id: str


def verify_callback(body: bytes | str, headers: Mapping[str, str], secret: str) -> Json:
    """Verify a callback and return the call's reply.

    Raises `ValueError` if the callback is forged, altered or more than 5 minutes old.
    """
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        reply: Json = Webhook(secret).verify(body, dict(headers))
    except WebhookVerificationError as error:
        raise ValueError(f"This callback is not the gateway's: {error}") from None
    return reply
