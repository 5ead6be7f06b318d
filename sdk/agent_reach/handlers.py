"""What a handler uses: the `handler` decorator, its errors, and the context of its call."""

import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from agent_reach.results import Json
from agent_reach.schema import Signature, requiring

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__reach_handler__"


class RetryableError(Exception):
    """Promises that nothing was done, so the gateway may try again, even for a write."""


class NonRetryableError(Exception):
    """A definite refusal: nothing was done, and trying again will not help."""


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    signature: Signature
    # The capability's entry that is registered with the gateway.
    offer: Json


def handler(
    name: str,
    description: str | None = None,
    *,
    input_schema: Json | None = None,
    output_schema: Json | None = None,
    effect: Literal["read", "idempotent_write", "write"] = "write",
) -> Callable[[Function], Function]:
    """By default the docstring is the description, and the type hints give the schemas.

    The text of a `RetryableError` or `NonRetryableError` reaches the caller. Nothing of any
    other exception does, and a write's outcome is then unknown.
    """
    if not isinstance(name, str):
        raise TypeError('Name the capability: @handler(name="calendar.create_event").')

    def mark(function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A handler returns its result; it cannot be a generator.")
        offer = {
            "name": name,
            "description": description or inspect.getdoc(function) or "",
            "input_schema": input_schema,
            "output_schema": output_schema,
            "effect": effect,
        }
        setattr(function, _MARK, offer)
        return function

    return mark


def handler_of(function: Callable[..., Any]) -> Handler:
    """Read the type hints. This is done late, when methods are bound and all names exist."""
    if (offer := getattr(function, _MARK, None)) is None:
        raise TypeError(f"Decorate {function!r} with @handler(name=...) first.")
    signature, given = Signature(function), offer["input_schema"]
    if given is not None:
        declared = given.get("properties", {})
        given = requiring(given, [name for name in signature.needed if name in declared])
    schemas = {
        "input_schema": signature.input_schema() if given is None else given,
        "output_schema": offer["output_schema"] or signature.output_schema(),
    }
    return Handler(function, signature, offer | schemas)


@dataclass(frozen=True)
class CallContext:
    call_id: str
    # The agent that made this call.
    caller: str
    trace_id: str
    session_id: str
    # `user` comes from a token and can be trusted. `user_hint` is the first caller's unverified
    # claim.
    user: str | None
    user_hint: str | None
    tenant: str | None
    hops_left: int
    deadline: float
    # The Reach-Context header, which every client sends back while the handler runs.
    header: str = field(repr=False)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.time())


serving: ContextVar[CallContext | None] = ContextVar("agent_reach.serving", default=None)


def current_call() -> CallContext | None:
    """The call that the running handler serves, or None outside a handler."""
    return serving.get()
