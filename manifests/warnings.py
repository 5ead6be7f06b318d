"""Warnings about entries that are valid, but will not work as their author expects."""

import os
import shlex
from collections.abc import Iterable, Iterator
from functools import cache

from django.contrib.auth.models import Group
from django.db.models import Q
from django.utils import timezone

from accounts.group_references import references_in
from acl.models import Agent, Grant, Key, Rule
from acl.policy import Policy
from acl.specs import EVERYONE, AgentSpec, RuleSpec
from approvals import quorum
from audit.credentials import find_credentials
from gateway.remote_agents.models import Route
from gateway.remote_agents.specs import RouteSpec
from gateway.simulation.sign_in import groups_by_agent
from manifests.control_warnings import control_warnings
from manifests.list_sizes import MAX_KILOBYTES, MAX_TOOLS, oversized_lists
from registry.models import Capability, Secret
from registry.names import matcher, overlap, suggestions
from registry.specs import CapabilitySpec, ConnectorSpec, Entry
from runtime.actors import Actor
from runtime.errors import did_you_mean

_KINDS_WITH_GROUPS: dict[type[Entry], str] = {
    AgentSpec: "agent",
    RuleSpec: "rule",
    CapabilitySpec: "capability",
    RouteSpec: "route",
}


def find_warnings(specs: list[Entry], actor: Actor) -> list[str]:
    """Call this after the specs have been saved."""
    about_the_entries = [
        *_missing_credentials(spec for spec in specs if isinstance(spec, ConnectorSpec)),
        *_plaintext_credentials(s for s in specs if isinstance(s, ConnectorSpec | CapabilitySpec)),
        *_approvers(s for s in specs if isinstance(s, CapabilitySpec | RouteSpec | RuleSpec)),
    ]
    if not all(actor.may("view", model) for model in (Capability, Agent, Rule, Route, Key, Grant)):
        return about_the_entries  # The other warnings name objects of all those kinds.
    return [
        *about_the_entries,
        *_rules(spec for spec in specs if isinstance(spec, RuleSpec)),
        *control_warnings(specs),
        *_missing_groups(specs),
        *_useless_keys([s.name for s in specs if isinstance(s, AgentSpec) and s.sign_in]),
        *_routes_to_people(specs),
        *_unmet_groups([spec for spec in specs if isinstance(spec, RuleSpec) and spec.groups]),
        *_long_lists(specs),
    ]


def _missing_credentials(connectors: Iterable[ConnectorSpec]) -> Iterator[str]:
    entered = set(Secret.objects.values_list("name", "origin", "connectors__name"))
    for connector in connectors:
        name = connector.name
        for credential in connector.credentials():
            variable, secret = credential.key_env, credential.secret
            if variable and not os.environ.get(variable, "").strip():
                yield f"connector {name}: {variable} is not set here. Set it for the gateway."
            if secret and (secret, connector.origin(), name) not in entered:
                command = shlex.join(["reach", "secret", "set", secret, "--connector", name])
                yield (
                    f"connector {name}: the secret '{secret}' has not been entered for it at "
                    f"{connector.origin()}. Run `{command}`."
                )


def _plaintext_credentials(specs: Iterable[ConnectorSpec | CapabilitySpec]) -> Iterator[str]:
    for spec in specs:
        kind = "connector" if isinstance(spec, ConnectorSpec) else "capability"
        for place in find_credentials(spec.model_dump(include={"headers", "fixed"})):
            yield (
                f"{kind} {spec.name}: '{'.'.join(map(str, place))}' looks like a credential. "
                "It is stored in clear, shown in the console and exported. "
                "Give it under the connector's 'auth', with 'secret' or 'key_env'."
            )


def _approvers(specs: Iterable[CapabilitySpec | RouteSpec | RuleSpec]) -> Iterator[str]:
    known = set(Group.objects.values_list("name", flat=True))
    shortfall = cache(lambda groups, *rest: quorum.policy_shortfall(list(groups), *rest))
    for spec in specs:
        approval = spec.require_approval if isinstance(spec, RuleSpec) else spec.approval
        if approval is None or not (approval.groups or approval.quorum > 1):
            continue
        missing = not known.issuperset(approval.groups)
        connector = spec.connector if isinstance(spec, CapabilitySpec) else ""
        if not missing and (short := shortfall(tuple(approval.groups), approval.quorum, connector)):
            yield (
                f"{_kind_of(spec)} {spec.name}: the quorum is {short.quorum}, and the number of "
                f"people in {' and '.join(short.groups)} is {short.people}."
            )


def _rules(rules: Iterable[RuleSpec]) -> Iterator[str]:
    names = set(Capability.objects.values_list("name", flat=True))
    routed = [route.settings["pattern"] for route in Route.objects.all()]
    held = {role for agent in Agent.objects.all() for role in agent.settings.get("roles", ())}
    held.update(Grant.objects.filter(expires_at__gt=timezone.now()).values_list("role", flat=True))
    for rule in rules:
        for role in rule.role:
            if role != EVERYONE and role not in held:
                fix = did_you_mean(role, held)
                yield f"rule {rule.name}: no agent holds the role '{role}'.{fix}"
        for pattern in (*rule.allow, *rule.deny, *rule.match):
            if any(overlap(pattern, one) for one in routed):
                continue  # An agent may register a matching capability later.
            if pattern not in names and not any(map(matcher((pattern,)).match, names)):
                fix = did_you_mean(pattern, _similar_names(pattern, names))
                yield f"rule {rule.name}: '{pattern}' matches no capability.{fix}"


def _missing_groups(specs: Iterable[Entry]) -> Iterator[str]:
    known = set(Group.objects.values_list("name", flat=True))
    for spec in specs:
        if not (kind := _kind_of(spec)):
            continue
        keys = spec.model_dump(
            include={"approval", "require_approval", "sign_in", "role", "groups", "when"}
        )
        for group in dict.fromkeys(one.group for one in references_in(spec.name, keys)):
            if group and group not in known:
                fix = (
                    did_you_mean(group, known) or f" Run `reach user create NAME --group {group}`."
                )
                yield f"{kind} {spec.name}: there is no group '{group}'.{fix}"


def _useless_keys(sign_in_agents: list[str]) -> Iterator[str]:
    live = Key.objects.filter(
        Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None
    )
    holders = live.filter(agent__name__in=sign_in_agents).values_list("agent__name", flat=True)
    for name in sorted(set(holders)):
        yield (
            f"agent {name}: people sign in as it, so its keys and their tokens do not work. "
            f"Give programs another agent, and run `reach key revoke {name}`."
        )


def _routes_to_people(specs: list[Entry]) -> Iterator[str]:
    """The route and its agent may be in different manifests, so either one gives the warning."""
    routes = {spec.name for spec in specs if isinstance(spec, RouteSpec)}
    agents = {spec.name for spec in specs if isinstance(spec, AgentSpec)}
    for_people = {agent.name for agent in Agent.objects.all() if agent.settings.get("sign_in")}
    for route in Route.objects.filter(enabled=True):
        target = route.settings["target"]
        if target in for_people and (route.name in routes or target in agents):
            yield (
                f"route {route.name}: people sign in as '{target}', so it has no key with which "
                "to register an instance. Give the route another agent."
            )


def _unmet_groups(rules: list[RuleSpec]) -> Iterator[str]:
    if not rules:
        return
    policy = Policy()
    agents = [policy.agents[name] for name in groups_by_agent(policy)]
    held = {role for agent in agents for role in (EVERYONE, *agent.roles)}
    held.update(grant.role for agent in agents for grant in agent.grants)
    for rule in rules:
        if held.isdisjoint(rule.role):
            yield (
                f"rule {rule.name}: it applies to nobody. Only people who sign in have groups, and "
                "no agent with its roles has 'sign_in' or serves their calls."
            )


def _long_lists(specs: list[Entry]) -> Iterator[str]:
    """An agent, its rules and its tools may be in different manifests, so any one warns."""
    policy = Policy()
    rules = policy.rule_index
    names = {spec.name for spec in specs if isinstance(spec, AgentSpec)}
    roles = {role for spec in specs if isinstance(spec, RuleSpec) for role in spec.role}
    tools = [spec.name for spec in specs if isinstance(spec, CapabilitySpec)]
    concerned = [
        agent.spec
        for agent in policy.agents.values()
        if agent.name in names
        or not roles.isdisjoint({EVERYONE, *agent.roles})
        or any(map(matcher(tuple(rules.allowed_patterns(agent.roles, rules.groups))).match, tools))
    ]
    for size in oversized_lists(concerned, rules):
        yield (
            f"agent {size.agent}: it lists {size.tools} tools in about {size.kilobytes} KB. Most "
            f"models take {MAX_TOOLS} tools at most, and more than {MAX_KILOBYTES} KB leaves "
            "little room for a conversation. Give it 'tool_mode: search', or fewer tools."
        )


def _kind_of(spec: Entry) -> str | None:
    return next((kind for base, kind in _KINDS_WITH_GROUPS.items() if isinstance(spec, base)), None)


def _similar_names(pattern: str, names: set[str]) -> list[str]:
    if pattern.endswith(".*"):
        return sorted({f"{name.rpartition('.')[0]}.*" for name in names if "." in name})
    return suggestions(pattern, names)
