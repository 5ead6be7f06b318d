"""Access tokens: an agent's rights, narrowed to one task for a short time."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.conf import settings

from acl.callers import Caller, TokenRestrictions
from acl.policy import ACCESS_TOKEN, Policy
from acl.specs import EVERYONE, Budget
from registry import names

LIFETIME_S = 900
# More patterns than this are not listed in a token, which must fit in a header.
MAX_SCOPES = 50


class Widens(Exception):
    """The request asks for more than the agent has. `parameter` says where."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(message)
        self.parameter = parameter


@dataclass(frozen=True)
class Token:
    text: str
    id: str
    scopes: list[str]


def issue(policy: Policy, holder: Caller, asked: TokenRestrictions, lifetime_s: int) -> Token:
    """The public claims say what the agent has now. Only `narrowing` is enforced from the token,
    beside the rules as they stand at each call, so a change to those holds at once."""
    agent, now = holder.agent, int(time.time())
    token_id = secrets.token_hex(16)
    allowed = policy.rule_index.allowed_patterns(agent.roles_in(asked.session_id or ""))
    scopes = allowed if asked.scopes is None else granted_scopes(asked.scopes, allowed)
    scopes = scopes if len(scopes) <= MAX_SCOPES else list(asked.scopes or ["*"])
    bound = {"user": asked.user, "tenant": asked.tenant, "session_id": asked.session_id}
    claims = {
        "sub": agent.name,
        "client_id": agent.name,
        "jti": token_id,
        "iat": now,
        "exp": now + lifetime_s,
        "key_id": holder.key_id,
        "agent_profile": agent.spec.profile,
        "capability_scopes": scopes,
        "resource_hint": _hint(asked.resource_hint or {}, agent.spec.resource_hint),
        "cost_budget": _budget(asked, agent.spec.cost_budget or Budget()),
        **{name: value for name, value in bound.items() if value is not None},
        "narrowing": msgspec.to_builtins(msgspec.structs.replace(asked, token_id=token_id)),
    }
    text = policy.signer.sign(ACCESS_TOKEN, settings.REACH_PUBLIC_URL, claims)
    return Token(text, token_id, scopes)


def granted_scopes(asked: Sequence[str], allowed: Sequence[str]) -> list[str]:
    """What the asked patterns share with the allowed ones. Raises `Widens` if one shares none."""
    granted = set()
    for scope in asked:
        if not (shared := [pattern for pattern in allowed if names.overlap(scope, pattern)]):
            raise Widens("scope", f"No rule allows this agent anything that '{scope}' matches.")
        granted |= {one if names.matcher((scope,)).match(one) else scope for one in shared}
    return sorted(granted)


def _hint(asked: dict[str, list[Any]], own: dict[str, list[Any]]) -> dict[str, list[Any]]:
    for kind, values in asked.items():
        permitted = set(map(str, own.get(kind, ())))
        if not permitted or not (EVERYONE in permitted or permitted >= set(map(str, values))):
            raise Widens("resource_hint", f"The agent's own '{kind}' does not cover these values.")
    return own | asked


def _budget(asked: TokenRestrictions, own: Budget) -> dict[str, float]:
    limits = own.document()
    narrowed = {"per_session": asked.budget_per_session, "per_day": asked.budget_per_day}
    for period, limit in narrowed.items():
        if limit is not None:
            if limit > limits.get(period, limit):
                raise Widens("cost_budget", f"The agent's own '{period}' is {limits[period]:g}.")
            limits[period] = limit
    return limits
