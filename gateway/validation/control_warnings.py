"""Warnings about labels, waivers and hooks that will not work as their author expects."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from acl.hooks.compiled import compile_hook
from acl.hooks.specs import HookSpec
from acl.models import Hook, Rule
from acl.policy import Policy
from acl.specs import EVERYONE, AgentSpec, RuleSpec
from gateway.remote_agents.models import Route
from registry.conditions import labels_read
from registry.models import Capability
from registry.names import matcher, overlap
from registry.specs import CapabilitySpec, Entry
from runtime.errors import ConfigError, did_you_mean


def control_warnings(specs: list[Entry], policy: Policy) -> Iterator[str]:
    """Call this after the specs have been saved."""
    stored = [row.spec() for row in Rule.objects.filter(enabled=True, settings__contains='"match"')]
    yield from _unknown_labels(specs, stored)
    yield from _idle_waivers([s for s in specs if isinstance(s, RuleSpec) and s.waive_approval])
    yield from _unbound_sessions(specs, [r for r in stored if r.label and not r.groups], policy)
    yield from _unusable_hooks([spec.name for spec in specs if isinstance(spec, HookSpec)])


def _unusable_hooks(names: list[str]) -> Iterator[str]:
    for hook in Hook.objects.filter(name__in=names, enabled=True):
        try:
            compile_hook(hook)
        except ConfigError as error:
            message = _("hook %(name)s: %(error)s Until that is fixed, it denies every call.")
            yield message % {"name": hook.name, "error": error}


def _unknown_labels(specs: list[Entry], stored: list[RuleSpec]) -> Iterator[str]:
    """A hook may add any label, so with one in use only a likely misspelling is reported."""
    added = {label for rule in stored for label in rule.label}
    has_hook = any(rule.hook for rule in stored)
    conditions = {f"{_('rule')} {s.name}": s.when for s in specs if isinstance(s, RuleSpec)} | {
        f"{_('capability')} {s.name}": s.approval.when
        for s in specs
        if isinstance(s, CapabilitySpec) and s.approval
    }
    for subject, condition in conditions.items():
        for label in sorted(labels_read(condition or "")[0] - added):
            if (fix := did_you_mean(label, added)) or not has_hook:
                message = _("it reads the label '%s', which no rule adds.") % label
                yield f"{subject}: {message}{fix}"


def _idle_waivers(waivers: list[RuleSpec]) -> Iterator[str]:
    if not waivers:
        return
    asking = Capability.objects.filter(asks_approval=True).values_list("name", "settings")
    names = [name for name, settings in asking if settings.get("approval") is None]
    routes = Route.objects.values_list("settings", flat=True)
    # An agent may register a sensitive capability later.
    routed = [route["pattern"] for route in routes if route.get("approval") is None]
    for rule in waivers:
        by_route = any(overlap(pattern, one) for pattern in rule.match for one in routed)
        if not (by_route or any(map(matcher(tuple(rule.match)).match, names))):
            yield (
                _(
                    "rule %s: its waiver lifts nothing. It lifts only 'sensitive: true' on "
                    "a capability that has no 'approval', and it matches no such capability."
                )
                % rule.name
            )


def _unbound_sessions(
    specs: list[Entry], labelling: list[RuleSpec], policy: Policy
) -> Iterator[str]:
    """The rule and the agent may be in different manifests, so either one gives the warning."""
    if not labelling:
        return
    concerned = []
    rules = {spec.name for spec in specs if isinstance(spec, RuleSpec)}
    agents = {spec.name for spec in specs if isinstance(spec, AgentSpec)}
    for agent in policy.enabled_agents.values():
        allowed = policy.rule_index.allowed_patterns(agent.roles)
        if not agent.spec.sign_in and any(
            overlap(pattern, one)
            for rule in labelling
            if rule.name in rules or agent.name in agents
            if EVERYONE in rule.role or not agent.roles.isdisjoint(rule.role)
            for pattern in rule.match
            for one in allowed
        ):
            concerned.append(agent.name)
    if names := ", ".join(sorted(concerned)):
        yield (
            _(
                "Rules add labels to the sessions of agents that use keys: %s. "
                "A program with a key names its own sessions, and a new one has no labels. "
                "Bind each conversation to a token with 'session_id', and keep the key away from "
                "the model."
            )
            % names
        )
