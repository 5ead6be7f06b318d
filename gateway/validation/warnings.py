"""Warnings about entries that are valid, but will not work as their author expects."""

import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from django.contrib.auth.models import Group
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.group_references import references_in
from acl.models import Agent, Grant, Key, Rule
from acl.policy import Policy
from acl.specs import EVERYONE, AgentSpec, RuleSpec
from approvals import quorum
from approvals.notifications.specs import ChannelSpec
from audit.credentials import find_credentials
from gateway import snapshot
from gateway.remote_agents.models import Route
from gateway.remote_agents.specs import RouteSpec
from gateway.simulation.sign_in import groups_by_agent
from gateway.validation.control_warnings import control_warnings
from gateway.validation.list_sizes import MAX_KILOBYTES, MAX_TOOLS, oversized_lists
from gateway.validation.references import named_reads
from gateway.validation.roles import held_roles, role_warnings
from registry.models import Capability, Secret
from registry.names import matcher, overlap, suggestions
from registry.specs import CapabilitySpec, ConnectorSpec, Entry
from runtime.actors import Actor
from runtime.errors import did_you_mean

_KINDS: dict[type[Entry], str] = {
    AgentSpec: "agent",
    RuleSpec: "rule",
    CapabilitySpec: "capability",
    ConnectorSpec: "connector",
    RouteSpec: "route",
    ChannelSpec: "channel",
}


def find_warnings(specs: list[Entry], actor: Actor) -> list[str]:
    """Call this after the specs have been saved."""
    about_the_entries = [
        *_missing_credentials(spec for spec in specs if isinstance(spec, ConnectorSpec)),
        *_plaintext_credentials(s for s in specs if isinstance(s, ConnectorSpec | CapabilitySpec)),
        *_approvers(s for s in specs if isinstance(s, CapabilitySpec | RouteSpec | RuleSpec)),
        *unusable_reads(
            {s.name for s in specs if isinstance(s, ConnectorSpec | CapabilitySpec)}, actor
        ),
    ]
    if not all(actor.may("view", model) for model in (Capability, Agent, Rule, Route, Key, Grant)):
        return about_the_entries  # The other warnings name objects of all those kinds.
    known = snapshot.latest()
    policy = Policy(known.policy if known else None)
    return [
        *about_the_entries,
        *_rules([spec for spec in specs if isinstance(spec, RuleSpec)]),
        *role_warnings({spec.name: spec.roles for spec in specs if isinstance(spec, AgentSpec)}),
        *control_warnings(specs, policy),
        *_missing_groups(specs),
        *_useless_keys([s.name for s in specs if isinstance(s, AgentSpec) and s.sign_in]),
        *_routes_to_people(specs),
        *_unmet_groups([s for s in specs if isinstance(s, RuleSpec) and s.groups], policy),
        *_long_lists(specs, policy),
    ]


def unusable_reads(changed: Collection[str], actor: Actor) -> Iterator[str]:
    """Warn of each named read that is off. `changed` names capabilities or their connectors."""
    shown = actor.restrict(Capability.objects.all())
    if not (users := list(named_reads(shown.filter(enabled=True))) if changed else []):
        return
    off = shown.filter(Q(enabled=False) | Q(connector__enabled=False))
    named = off.filter(name__in={read for _row, _key, read in users})
    connectors = dict(named.values_list("name", "connector__name"))
    message = _("capability %(name)s: its '%(key)s' names '%(read)s', which is switched off.")
    for row, key, read in users:
        if read in connectors and any(n in changed for n in (row.name, read, connectors[read])):
            yield message % {"name": row.name, "key": key, "read": read}


def _missing_credentials(connectors: Iterable[ConnectorSpec]) -> Iterator[str]:
    entered = set(Secret.objects.values_list("name", "origin", "connectors__name"))
    for connector in connectors:
        name = connector.name
        for credential in connector.credentials():
            variable, secret = credential.key_env, credential.secret
            if variable and not os.environ.get(variable, "").strip():
                yield _about(connector, _("%s is not set here. Set it for the gateway.") % variable)
            if secret and (secret, connector.origin(), name) not in entered:
                command = shlex.join(["reach", "secret", "set", secret, "--connector", name])
                message = _(
                    "the secret '%(secret)s' has not been entered for it at %(origin)s. "
                    "Enter it in the console, or run `%(command)s`."
                )
                values = {"secret": secret, "origin": connector.origin(), "command": command}
                yield _about(connector, message % values)


def _plaintext_credentials(specs: Iterable[ConnectorSpec | CapabilitySpec]) -> Iterator[str]:
    for spec in specs:
        for place in find_credentials(spec.model_dump(include={"headers", "fixed"})):
            message = _(
                "'%s' looks like a credential. "
                "It is stored in clear, shown in the console and exported. "
                "Give it under the connector's 'auth', with 'secret' or 'key_env'."
            )
            yield _about(spec, message % ".".join(map(str, place)))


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
            message = _(
                "the quorum is %(quorum)d, and the number of people in %(groups)s is %(people)d."
            )
            groups = _(" and ").join(short.groups)
            yield _about(
                spec, message % {"quorum": short.quorum, "groups": groups, "people": short.people}
            )


def _rules(rules: list[RuleSpec]) -> Iterator[str]:
    if not rules:
        return
    names = set(Capability.objects.values_list("name", flat=True))
    routed = [route.settings["pattern"] for route in Route.objects.all()]
    held = held_roles()
    for rule in rules:
        for role in rule.role:
            if role != EVERYONE and role not in held:
                fix = did_you_mean(role, held)
                yield _about(rule, _("no agent holds the role '%s'.") % role + fix)
        for pattern in (*rule.allow, *rule.deny, *rule.match):
            if any(overlap(pattern, one) for one in routed):
                continue  # An agent may register a matching capability later.
            if pattern not in names and not any(map(matcher((pattern,)).match, names)):
                fix = did_you_mean(pattern, _similar_names(pattern, names))
                yield _about(rule, _("'%s' matches no capability.") % pattern + fix)


def _missing_groups(specs: Iterable[Entry]) -> Iterator[str]:
    known = set(Group.objects.values_list("name", flat=True))
    for spec in specs:
        for group in dict.fromkeys(_groups_named(spec)):
            if group and group not in known:
                advice = _("Run `reach user create NAME --group %s`.") % group
                fix = did_you_mean(group, known) or f" {advice}"
                yield _about(spec, _("there is no group '%s'.") % group + fix)


def _groups_named(spec: Entry) -> Iterable[str | None]:
    if isinstance(spec, ChannelSpec):
        return spec.groups
    keys = {"approval", "require_approval", "sign_in", "role", "groups", "when"}
    return (one.group for one in references_in(spec.name, spec.model_dump(include=keys)))


def _useless_keys(sign_in_agents: list[str]) -> Iterator[str]:
    live = Key.objects.filter(
        Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None
    )
    holders = live.filter(agent__name__in=sign_in_agents).values_list("agent__name", flat=True)
    for name in sorted(set(holders)):
        yield _(
            "agent %(name)s: people sign in as it, so its keys and their tokens do not work. "
            "Give programs another agent, and run `reach key revoke %(name)s`."
        ) % {"name": name}


def _routes_to_people(specs: list[Entry]) -> Iterator[str]:
    """The route and its agent may be in different manifests, so either one gives the warning."""
    routes = {spec.name for spec in specs if isinstance(spec, RouteSpec)}
    agents = {spec.name for spec in specs if isinstance(spec, AgentSpec)}
    for_people = {agent.name for agent in Agent.objects.all() if agent.settings.get("sign_in")}
    for route in Route.objects.filter(enabled=True):
        target = route.settings["target"]
        if target in for_people and (route.name in routes or target in agents):
            yield _(
                "route %(name)s: people sign in as '%(agent)s', so it has no key with which "
                "to register an instance. Give the route another agent."
            ) % {"name": route.name, "agent": target}


def _unmet_groups(rules: list[RuleSpec], policy: Policy) -> Iterator[str]:
    if not rules:
        return
    agents = [policy.agents[name] for name in groups_by_agent(policy)]
    held = {role for agent in agents for role in (EVERYONE, *agent.roles)}
    held.update(grant.role for agent in agents for grant in agent.grants)
    for rule in rules:
        if held.isdisjoint(rule.role):
            message = _(
                "it applies to nobody. Only people who sign in have groups, and "
                "no agent with its roles has 'sign_in' or serves their calls."
            )
            yield _about(rule, message)


def _long_lists(specs: list[Entry], policy: Policy) -> Iterator[str]:
    """An agent, its rules and its tools may be in different manifests, so any one warns."""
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
        yield _(
            "agent %(agent)s: it lists %(tools)d tools in about %(kilobytes)d KB. Most "
            "models take %(max_tools)d tools at most, and more than %(max_kilobytes)d KB leaves "
            "little room for a conversation. Give it 'tool_mode: search', or fewer tools."
        ) % (size._asdict() | {"max_tools": MAX_TOOLS, "max_kilobytes": MAX_KILOBYTES})


def _about(spec: Entry, warning: str) -> str:
    kind = next(kind for base, kind in _KINDS.items() if isinstance(spec, base))
    return f"{_(kind)} {spec.name}: {warning}"


def _similar_names(pattern: str, names: set[str]) -> list[str]:
    if pattern.endswith(".*"):
        return sorted({f"{name.rpartition('.')[0]}.*" for name in names if "." in name})
    return suggestions(pattern, names)
