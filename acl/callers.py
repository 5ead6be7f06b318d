"""Who is calling: an agent, the key that it used, and whatever narrows its rights."""

import re
import time
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec

from acl.specs import AgentSpec
from runtime import jsontext, keyring
from runtime.specs import MAX_NAME

KEY_PREFIX = "rk_"
# A person's client has no key, so its key id is this prefix and the id of its connection.
CLIENT_PREFIX = "client:"
# What a token or a Reach-Context can bind a caller to.
BOUND_CLAIMS = ("user", "tenant", "session_id")


class Chain(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a call stands among agents calling agents, and what its first caller was held to."""

    # How many more agents may be called.
    hops: int
    # The calls that led to it, the first caller's first.
    calls: tuple[str, ...] = ()
    resource_hint: dict[str, list[str | int]] | None = None
    budgets: dict[str, float] = {}
    # The id of the first caller's agent. The whole chain shares the labels of its session.
    root_agent: int | None = None


class SignIn(msgspec.Struct, frozen=True, omit_defaults=True):
    """The proof that `user` is a person who signed in. It passes down a chain of agents."""

    # The id of the `ClientConnection`.
    connection: str
    # The person's groups at the time of the call. No token holds them.
    groups: tuple[str, ...] = ()


class TokenRestrictions(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a token and a call's `role` bind the caller to, and take from the agent's rights."""

    token_id: str | None = None
    # Patterns; None leaves every name that the rules allow.
    scopes: tuple[str, ...] | None = None
    # Holds beside the agent's own hint, for the kinds that it names.
    resource_hint: dict[str, list[str | int]] | None = None
    # Counted for this token alone, beside the agent's own budget.
    budget_per_session: float | None = None
    budget_per_day: float | None = None
    # Bound by the host application; a call cannot override them.
    user: str | None = None
    tenant: str | None = None
    session_id: str | None = None
    role: str | None = None
    chain: Chain | None = None
    sign_in: SignIn | None = None


UNRESTRICTED = TokenRestrictions()


@dataclass(frozen=True, slots=True)
class TemporaryRole:
    role: str
    session_id: str
    expires: float


@dataclass(frozen=True, slots=True)
class CompiledAgent:
    """An agent, as a process holds it."""

    id: int
    name: str
    spec: AgentSpec
    roles: frozenset[str]
    grants: Sequence[TemporaryRole]

    def admits(self, groups: Iterable[str]) -> bool:
        """Whether a person in these groups may connect a client as this agent."""
        sign_in = self.spec.sign_in
        return bool(self.spec.enabled and sign_in and not set(sign_in.groups).isdisjoint(groups))

    def roles_in(self, session_id: str) -> frozenset[str]:
        if not self.grants:
            return self.roles
        now = time.time()
        return self.roles.union(
            grant.role
            for grant in self.grants
            if grant.expires > now and grant.session_id in ("", session_id)
        )


class Delegation(msgspec.Struct, frozen=True):
    """What a nested call inherits from the call that its agent is serving."""

    trace_id: str
    session_id: str
    user_hint: str | None
    # When the parent stops waiting, as a Unix time.
    exp: int


class Owner(NamedTuple):
    """Who a stored call, message id, result, file or upstream session belongs to."""

    agent_id: int
    tenant: str | None
    user: str | None

    def columns(self) -> dict[str, Any]:
        """The values of an `acl.models.Owned` row, to store one or to filter by."""
        return {"agent_id": self.agent_id, "tenant": self.tenant or "", "user": self.user or ""}

    def digest(self, purpose: bytes, *values: Any) -> str:
        """A keyed digest of these values, which differs between any two owners."""
        encoded = jsontext.sorted_dumps([self.agent_id, self.user, *values])
        keyed = keyring.current().digest(purpose, encoded).hex()
        # The tenant is hashed in separately, so that a migration could add it to stored digests.
        return sha256((keyed + self.tenant).encode()).hexdigest() if self.tenant else keyed


@dataclass(frozen=True, slots=True)
class Caller:
    agent: CompiledAgent
    key_id: str
    restrictions: TokenRestrictions = UNRESTRICTED
    # Set when the request had a Reach-Context.
    delegation: Delegation | Literal["invalid"] | None = None
    # The session that a request for stored data named. A call names its own in its `Request`.
    named_session: str = ""

    @property
    def owner(self) -> Owner:
        return Owner(self.agent.id, self.restrictions.tenant, self.restrictions.user)

    @property
    def is_person(self) -> bool:
        """Whether this is a person's own client, and not a program or a nested agent."""
        return self.key_id.startswith(CLIENT_PREFIX)

    @property
    def groups(self) -> tuple[str, ...]:
        return sign_in.groups if (sign_in := self.restrictions.sign_in) else ()

    @property
    def default_session(self) -> str:
        """The session of the calls that name none. Each connected client has its own."""
        return CLIENT_PREFIX + sign_in.connection if (sign_in := self.restrictions.sign_in) else ""

    def restricted(self, **changes: Any) -> "Caller":
        restrictions = msgspec.structs.replace(self.restrictions, **changes)
        return Caller(self.agent, self.key_id, restrictions, self.delegation, self.named_session)

    def naming(self, session_id: object) -> "Caller":
        """An id that is too long is cut, since caches keep it. It is still too long for a call."""
        if session_id in (None, ""):
            return self
        return replace(self, named_session=str(session_id)[: MAX_NAME + 1])

    def in_role(self, role: str | None) -> "Caller":
        return self if role is None else self.restricted(role=role)

    def bound(self, source: str) -> str | None:
        """The value of a `fixed` argument written `{$from: source}`."""
        return self.agent.name if source == "agent" else getattr(self.restrictions, source)


def key_digest(key: str) -> str:
    # A key is 192 random bits, so a fast hash gives nothing away.
    return sha256(key.encode()).hexdigest()


def key_id_in(credential: str) -> str | None:
    """The public id that a key starts with."""
    found = re.match(rf"{KEY_PREFIX}([0-9a-f]{{12}})_", credential)
    return found[1] if found else None


def callback_secret(agent_id: int) -> str:
    """What an agent verifies its callbacks with."""
    return "whsec_" + b64encode(keyring.current().digest(b"callback", b"%d" % agent_id)).decode()
