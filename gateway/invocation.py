"""A request, the result of checking it, and the call that the pipeline makes of the two."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import msgspec

from accounts.connected.credentials import Account
from acl.callers import Caller, Chain, Delegation, Owner
from acl.policy import CompiledRule, Matches
from acl.requirements import Requirement
from connectors.redaction import Redactor
from gateway.outcomes import Code, Metadata, Outcome
from gateway.snapshot import Snapshot
from registry import preparation
from registry.catalogue import Tool
from runtime import jsontext, offload
from runtime.streams import Stream

Priority = Literal["high", "normal", "low"]

# The interfaces at which a model's own output arrives, and whose replies a model reads.
MODEL_INTERFACES = ("execute", "mcp")
# The interface of the read that checks whether a write took effect.
CONFIRM = "confirm"
# The interface of the read whose result a ticket shows.
CONTEXT = "context"
# The reads that a capability names. The gateway makes them on the operator's authority.
NAMED_READS = (CONFIRM, CONTEXT)
# The interface of a trial call, which a person makes from the console as an agent. A trial uses
# none of the agent's keys, so its key id is this prefix and the person's name.
TRIAL = "console"
TRIAL_KEY_PREFIX = "console:"


class Request(msgspec.Struct, frozen=True):
    """What an interface read. It holds no identity, which comes from the credential alone."""

    interface: str
    name: str = ""
    # As they were given: an object, a JSON string, or something invalid.
    arguments: Any = None
    # About how many bytes the arguments take.
    size: int = 0
    message_id: str | None = None
    background: bool = False
    ttl: float | None = None
    repeat: bool = False
    priority: Priority = "normal"
    role: str | None = None
    trace_id: str | None = None
    traceparent: str | None = None
    parent_call_id: str | None = None
    session_id: str | None = None
    # Whether `session_id` is that of the call that it repeats, since its caller named none.
    inherits_session: bool = False
    user_hint: str | None = None
    sender: str | None = None
    receiver: str | None = None
    max_hops: int | None = None
    max_result_chars: int | None = None
    stream: Stream | None = None

    @property
    def is_large(self) -> bool:
        """Its checks may wait for a child process, so they must run in a thread."""
        return self.size > offload.INLINE_BYTES


class Origin(NamedTuple):
    """The call whose data gave a session a label."""

    call_id: str
    capability: str


Labels = Mapping[str, Origin]


class Failure(NamedTuple):
    code: Code
    # Builds the reply. A simulation of many calls needs only the code.
    outcome: Callable[[], Outcome]


class CheckResult(msgspec.Struct, frozen=True):
    """What `checks.sequence` found, up to the first check that failed."""

    # The name in its normal spelling, and what it names, even if the caller may not know of it.
    name: str = ""
    named: Tool | None = None
    # Set once the rules allow the name.
    tool: Tool | None = None
    matches: Matches = Matches((), ())
    # The rule that decided.
    rule: str = ""
    # The arguments as they will be sent. Set once they are valid.
    arguments: dict[str, Any] | None = None
    dropped: list[str] | None = None
    argument_outside_hint: str | None = None
    # See `acl.decision.Decision` for these three.
    requirements: tuple[Requirement, ...] = ()
    controls: tuple[CompiledRule, ...] = ()
    waiver: str = ""
    failure: Failure | None = None


_NOT_CHECKED = CheckResult()


@dataclass(slots=True)
class Invocation:
    """One call on its way through this process."""

    snapshot: Snapshot
    caller: Caller
    request: Request
    roles: frozenset[str]
    session_id: str = ""
    call_id: str = ""
    trace_id: str = ""
    parent_call_id: str | None = None
    user_hint: str = ""
    started: float = 0
    checks: CheckResult = _NOT_CHECKED
    # The budgets that paid for it, and the counter of its trace, to give back if it is not sent.
    charged: list[str] | None = None
    trace_counter: str | None = None
    # The connected account that it goes out with, if its connector needs one.
    account: Account | None = None
    # Its session's labels when it was checked.
    labels: Labels = field(default_factory=dict)
    # The labels of the files in its arguments.
    file_labels: frozenset[str] = frozenset()
    # The ids of the files that its upstream returned.
    kept_files: tuple[str, ...] = ()
    # What its connector set as `Outbound.is_chunks`.
    result_is_chunks: bool | None = None
    # The request's arguments as JSON with sorted keys, if they have many values.
    encoded_request: bytes | None = None
    _encoded_arguments: bytes | None = None

    @classmethod
    def start(cls, snapshot: Snapshot, caller: Caller, request: Request) -> Self:
        """A new call. A token's session and a nested call's context override the request."""
        caller, chain = caller.in_role(request.role), caller.restrictions.chain
        if (hops := request.max_hops) is not None and (chain is None or hops < chain.hops):
            shorter = msgspec.structs.replace(chain, hops=hops) if chain else Chain(hops)
            caller = caller.restricted(chain=shorter)
        nested = chain and isinstance(caller.delegation, Delegation) and caller.delegation
        ids = nested or request
        session_id = caller.restrictions.session_id or ids.session_id or caller.default_session
        started, random = time.time(), os.urandom(25).hex()
        return cls(
            snapshot,
            caller,
            request,
            caller.agent.roles_in(session_id),
            session_id,
            _uuid7(started, random[:18]),
            ids.trace_id or random[18:],
            chain.calls[-1] if chain and nested else request.parent_call_id,
            ids.user_hint or "",
            started,
        )

    @property
    def tool(self) -> Tool:
        assert self.checks.tool, "The call has passed its checks."
        return self.checks.tool

    @property
    def arguments(self) -> dict[str, Any]:
        assert self.checks.arguments is not None, "The call has passed its checks."
        return self.checks.arguments

    @property
    def encoded_arguments(self) -> bytes:
        """The valid arguments as JSON with sorted keys, for every digest and search of them."""
        if self._encoded_arguments is None:
            self._encoded_arguments = jsontext.sorted_dumps(self.arguments)
        return self._encoded_arguments

    async def encode_many_arguments(self) -> None:
        """Encode them in a child process, since sorting many keys keeps the GIL."""

        async def encoded(arguments: Any) -> bytes | None:
            if not offload.has_many_values(text := jsontext.dumps(arguments)):
                return None
            return await offload.in_process(self.caller.agent.id, preparation.sort_keys, text)

        self._encoded_arguments = await encoded(self.checks.arguments)
        if self.checks.arguments is None or self.request.message_id:
            self.encoded_request = await encoded(self.request.arguments)

    @property
    def has_hooks(self) -> bool:
        """Whether a rule that applies to it names a hook."""
        for rule in self.checks.controls:  # noqa: SIM110
            if rule.spec.hook:
                return True
        return False

    @property
    def redact(self) -> Redactor:
        """Removes every credential of this call from what its upstream sends back."""
        connector = self.tool.connector
        return self.account.redactor(connector) if self.account else connector.redact

    @property
    def owner(self) -> Owner:
        return self.caller.owner

    @property
    def capability(self) -> str:
        return self.checks.name

    @property
    def user_id(self) -> str:
        return self.caller.restrictions.user or self.user_hint

    def counted_session(self, unnamed: object = "") -> str:
        """What session budgets and limits count by. A person's are their own, across clients."""
        caller = self.caller
        session = unnamed if self.session_id in ("", caller.default_session) else self.session_id
        return f"{caller.restrictions.user}:{session}" if caller.is_person else str(session)

    def metadata(self) -> Metadata:
        tool = self.checks.tool
        return Metadata(
            self.call_id,
            self.trace_id,
            int((time.time() - self.started) * 1000),
            tool.connector.name if tool else None,
            tool.version if tool else None,
            self.checks.dropped or None,
        )


def _uuid7(now: float, random: str) -> str:
    """A UUID that is ordered by time, so that new rows are added at one end of an index."""
    ms = int(now * 1000).to_bytes(6).hex()
    return f"{ms[:8]}-{ms[8:]}-7{random[:3]}-8{random[3:6]}-{random[6:]}"
