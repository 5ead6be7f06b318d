"""Agents, keys and rules as a process holds them."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import msgspec
from django.conf import settings
from django.utils import timezone
from pydantic import ValidationError

from acl.callers import (
    KEY_PREFIX,
    Caller,
    CompiledAgent,
    TemporaryRole,
    TokenRestrictions,
    key_digest,
)
from acl.models import Agent, Grant, Key, Rule
from acl.signing import Signer
from acl.specs import EVERYONE, MATCH_KEYS, AgentSpec, RuleSpec
from registry.names import matcher

ACCESS_TOKEN = "at+jwt"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class CompiledRule:
    name: str
    roles: frozenset[str]
    # If it is set, the rule applies only to signed-in members of one of these.
    groups: frozenset[str] | None
    allow_patterns: tuple[str, ...]
    allow: re.Pattern[str]
    deny: re.Pattern[str]
    effects: frozenset[str] | None
    when: str | None
    match: re.Pattern[str]
    # It has the keys that go with `match`.
    spec: RuleSpec

    @classmethod
    def of(cls, spec: RuleSpec) -> "CompiledRule":
        return cls(
            name=spec.name,
            roles=frozenset(spec.role),
            groups=frozenset(spec.groups) if spec.groups else None,
            allow_patterns=tuple(spec.allow),
            allow=matcher(tuple(spec.allow)),
            deny=matcher(tuple(spec.deny)),
            effects=frozenset(spec.effect) if spec.effect else None,
            when=spec.when,
            match=matcher(tuple(spec.match)),
            spec=spec,
        )

    @property
    def restricts(self) -> bool:
        """Whether it does more to the calls that it matches than waive their approval."""
        return any(getattr(self.spec, key) for key in MATCH_KEYS if key != "waive_approval")

    @property
    def sorted_groups(self) -> list[str]:
        return sorted(self.groups or ())


@dataclass(frozen=True, slots=True)
class Matches:
    """The rules whose patterns cover a name, before any condition is evaluated."""

    allows: tuple[CompiledRule, ...]
    denies: tuple[CompiledRule, ...]
    # Whether any of them has `groups` that have not been compared with a caller's.
    by_group: bool = False
    # The rules whose `match` covers it: those that restrict a call, and those that waive approval.
    controls: tuple[CompiledRule, ...] = ()
    waivers: tuple[CompiledRule, ...] = ()

    def for_groups(self, groups: Collection[str]) -> "Matches":
        allows, denies = _for_groups(self.allows, groups), _for_groups(self.denies, groups)
        controls, waivers = _for_groups(self.controls, groups), _for_groups(self.waivers, groups)
        return Matches(allows, denies, False, controls, waivers)


def _for_groups(
    rules: tuple[CompiledRule, ...], groups: Collection[str]
) -> tuple[CompiledRule, ...]:
    return rules and tuple(
        [r for r in rules if r.groups is None or not r.groups.isdisjoint(groups)]
    )


class RuleIndex:
    """Its caches do not depend on a caller's groups, so they do not grow with more people."""

    def __init__(self, rules: Collection[CompiledRule]) -> None:
        self._by_role: dict[str, list[CompiledRule]] = defaultdict(list)
        for rule in rules:
            for role in rule.roles:
                self._by_role[role].append(rule)
        # The groups that any rule has. No other group changes which rules match.
        self.groups = frozenset(group for rule in rules for group in rule.groups or ())
        self.uses_labels = any(rule.spec.label or rule.spec.hook for rule in rules)
        self.matches = lru_cache(maxsize=65536)(self._matches)
        self._rules_of = lru_cache(maxsize=4096)(self._collect)

    def allowed_patterns(self, roles: frozenset[str], groups: Collection[str] = ()) -> list[str]:
        rules = Matches(tuple(self._rules_of(roles)), ()).for_groups(groups).allows
        return sorted({one for rule in rules for one in rule.allow_patterns})

    def _matches(
        self, roles: frozenset[str], only_role: str | None, name: str, effect: str | None
    ) -> Matches:
        """Narrowing to one role keeps only its allows and waivers, and all else of every role."""
        allowing = roles if only_role is None else frozenset({only_role})
        allows = tuple(
            rule
            for rule in self._rules_of(allowing)
            if rule.allow.match(name) and (rule.effects is None or effect in rule.effects)
        )
        denies = tuple(rule for rule in self._rules_of(roles) if rule.deny.match(name))
        controls = tuple(r for r in self._rules_of(roles) if r.match.match(name) and r.restricts)
        waivers = tuple(
            r for r in self._rules_of(allowing) if r.spec.waive_approval and r.match.match(name)
        )
        by_group = any(rule.groups for rule in allows + denies + controls + waivers)
        return Matches(allows, denies, by_group, controls, waivers)

    def _collect(self, roles: frozenset[str]) -> list[CompiledRule]:
        """Unconditional rules come first, so that a condition is evaluated only if needed."""
        held = {r.name: r for role in (*roles, EVERYONE) for r in self._by_role.get(role, ())}
        return sorted(held.values(), key=lambda rule: (rule.when is not None, rule.name))


class Policy:
    """Everything about access, as the database has it now."""

    def __init__(self, previous: "Policy | None" = None) -> None:
        self._agent_specs: dict[tuple[int, int], AgentSpec] = {}
        self._rules: dict[tuple[int, int], CompiledRule] = {}
        self.agents = self._load_agents(previous._agent_specs if previous else {})
        self.rule_index = self._load_rules(previous._rules if previous else {})
        self.signer = Signer.load()
        self._read_token = lru_cache(maxsize=20_000)(self._verified)
        self._keys: dict[str, tuple[Caller, float]] = {}
        self._key_ids: dict[str, str] = {}
        self.enabled_agents = {one.id: one for one in self.agents.values() if one.spec.enabled}
        live = Key.objects.filter(revoked_at=None)
        for key_id, digest, agent_id, end in live.values_list(
            "id", "digest", "agent", "expires_at"
        ):
            expires = end.timestamp() if end else math.inf
            if (agent := self.enabled_agents.get(agent_id)) and not agent.spec.sign_in:
                self._keys[key_id] = Caller(agent, key_id), expires
                self._key_ids[digest] = key_id

    def by_credential(self, credential: str) -> Caller | None:
        return (self.by_key if credential.startswith(KEY_PREFIX) else self.by_token)(credential)

    def by_token(self, token: str) -> Caller | None:
        """A token stops working when its key does. A person's token needs `sign_in.confirm` too."""
        try:
            caller, expires = self._read_token(token)
        except LookupError:
            return None
        return caller if expires > time.time() and self.is_unrevoked(caller) else None

    def is_unrevoked(self, caller: Caller) -> bool:
        """Whether the caller's key still works. A person's client has none."""
        return caller.is_person or self.by_key_id(caller.key_id) is not None

    def by_key(self, key: str) -> Caller | None:
        return self.by_key_id(self._key_ids.get(key_digest(key), ""))

    def by_key_id(self, key_id: str) -> Caller | None:
        """The holder of a key that still works."""
        caller, expires = self._keys.get(key_id, (None, 0))
        return caller if expires > time.time() else None

    def _verified(self, token: str) -> tuple[Caller, float]:
        """Raises, so that a flood of bad tokens pushes no good one out of the cache."""
        claims = self.signer.verify(ACCESS_TOKEN, settings.REACH_PUBLIC_URL, token)
        if not claims:
            raise LookupError
        restrictions = msgspec.convert(claims["narrowing"], TokenRestrictions)
        return Caller(self.agents[claims["sub"]], claims["key_id"], restrictions), claims["exp"]

    def _load_agents(self, known: dict[tuple[int, int], AgentSpec]) -> dict[str, CompiledAgent]:
        grants = defaultdict(list)
        for grant in Grant.objects.filter(expires_at__gt=timezone.now()):
            held = TemporaryRole(grant.role, grant.session_id, grant.expires_at.timestamp())
            grants[grant.agent_id].append(held)
        agents = {}
        for agent in Agent.objects.all():
            revision = agent.pk, agent.version
            try:
                spec = known.get(revision) or AgentSpec.stored(agent.entry())
            except ValidationError:
                log.error("Agent %s is not valid, so it is switched off", agent.name)
                spec = AgentSpec.model_construct(name=agent.name, enabled=False)
            self._agent_specs[revision] = spec
            roles = frozenset(spec.roles)
            agents[agent.name] = CompiledAgent(agent.pk, agent.name, spec, roles, grants[agent.pk])
        return agents

    def _load_rules(self, known: dict[tuple[int, int], CompiledRule]) -> RuleIndex:
        for rule in Rule.objects.filter(enabled=True):
            revision = rule.pk, rule.version
            self._rules[revision] = known.get(revision) or CompiledRule.of(_spec_of(rule))
        return RuleIndex(self._rules.values())


def _spec_of(rule: Rule) -> RuleSpec:
    try:
        return RuleSpec.stored(rule.entry())
    except ValidationError:
        log.error("Rule %s is not valid, so it denies its roles everything", rule.name)
        roles = rule.settings.get("role", [EVERYONE])
        return RuleSpec.model_construct(name=rule.name, role=roles, deny=["*"])
