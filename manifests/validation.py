"""Validating the listed entries, and working out the desired state of the configuration."""

from dataclasses import dataclass
from typing import cast

from acl.models import Agent, Hook, Rule, no_hook
from acl.specs import RuleSpec
from gateway.remote_agents.models import Route
from gateway.remote_agents.specs import RouteSpec
from manifests.error_report import ErrorReport
from manifests.layout import ALLOW_ALL, KINDS, Listing, Manifests
from manifests.shorthand import parse_capability, split_inline_connector
from registry.actions import usable_connectors
from registry.models import Capability, ConfigObject, Connector
from registry.names import normalise
from registry.specs import CapabilitySpec, Entry
from runtime.actors import Actor
from runtime.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class DesiredState:
    """What the manifests ask for one kind of object."""

    listings: dict[str, Listing]
    # Only the valid entries.
    specs: dict[str, Entry]
    dropped: list[ConfigObject]


def validate(manifests: Manifests, actor: Actor) -> dict[type[ConfigObject], DesiredState]:
    """Raises `ConfigErrors`, with every error that reading and validating found.

    A connector or a capability that is hidden from the actor counts as absent.
    """
    report = manifests.report
    listings, types = _expand(manifests, actor)
    wanted = {model: DesiredState({}, {}, []) for model in KINDS}
    for listing in listings:
        with report.catching(listing.where):
            _parse(listing, wanted[listing.model], types, report)
    for model, kind in wanted.items():
        owned = model._default_manager.filter(owner__in=manifests.names)
        names = set(owned.values_list("name", flat=True)) - kind.listings.keys()
        if model is Rule and "deny" in manifests.policies:
            names.add(ALLOW_ALL["name"])
        kind.dropped.extend(model._default_manager.filter(name__in=names))
    if "deny" in manifests.policies and (rule := wanted[Rule].listings.get(ALLOW_ALL["name"])):
        report.add(rule.where, ConfigError("This rule undoes 'default_policy: deny'. Keep one."))
    _check_confirms(wanted[Capability], actor, report)
    _check_routes(wanted[Route], wanted[Agent], report)
    _check_hooks(wanted[Rule], wanted[Hook], report)
    report.raise_if_any()
    return wanted


def _expand(manifests: Manifests, actor: Actor) -> tuple[list[Listing], dict[str, str]]:
    """The listings with inline connectors split out, and the type of every connector."""
    known = actor.restrict(Connector.objects.all()) | usable_connectors(actor, "add", Capability)
    kept = known.exclude(owner__in=manifests.names)
    types = {connector.name: connector.type for connector in kept} | _types(manifests.listings)
    listings = []
    for one in manifests.listings:
        is_capability = one.model is Capability
        listings += split_inline_connector(one, types, manifests) if is_capability else [one]
    return listings, types | _types(listings)


def _types(listings: list[Listing]) -> dict[str, str]:
    entries = (listing.entry for listing in listings if listing.model is Connector)
    return {str(entry.get("name")): str(entry.get("type", "http")) for entry in entries}


def _parse(
    listing: Listing, kind: DesiredState, types: dict[str, str], report: ErrorReport
) -> None:
    model, entry = listing.model, listing.entry
    name = str(entry.get("name", ""))
    name = normalise(name) if model is Capability else name
    if model is Route and not name:
        name = normalise(str(entry.get("pattern", "")))
    first = kind.listings.setdefault(name, listing)
    if name and first is not listing:
        message = f"The {model._meta.verbose_name} '{name}' is also at {first.where}."
        report.add(listing.where, ConfigError(f"{message} Rename or remove one.", ("name",)))
    kind.specs[name] = parse_capability(entry, types) if model is Capability else model.parse(entry)


def _names_afterwards(model: type[ConfigObject], kind: DesiredState) -> set[str]:
    names = {*model._default_manager.values_list("name", flat=True), *kind.listings}
    return names - {row.name for row in kind.dropped}


def _check_hooks(rules: DesiredState, hooks: DesiredState, report: ErrorReport) -> None:
    known = _names_afterwards(Hook, hooks)
    for name, rule in cast(dict[str, RuleSpec], rules.specs).items():
        if rule.hook and rule.hook not in known:
            report.add(rules.listings[name].where, no_hook(rule.hook, known))


def _check_routes(routes: DesiredState, agents: DesiredState, report: ErrorReport) -> None:
    known = _names_afterwards(Agent, agents)
    for name, route in cast(dict[str, RouteSpec], routes.specs).items():
        if route.target not in known:
            fix = did_you_mean(route.target, known) or " Add it under 'agents'."
            error = ConfigError(f"There is no agent '{route.target}'.{fix}", ("target",))
            report.add(routes.listings[name].where, error)


def _check_confirms(wanted: DesiredState, actor: Actor, report: ErrorReport) -> None:
    """Each `confirm` must name a read, also on a capability that this run does not list."""
    listed = cast(dict[str, CapabilitySpec], wanted.specs)
    replaced = [*wanted.listings, *(row.name for row in wanted.dropped)]
    others = Capability.objects.exclude(name__in=filter(str.isprintable, replaced))
    others = others.select_related("connector")
    shown = actor.restrict(others)
    for name, spec in listed.items():
        target = spec.confirm and spec.confirm.capability
        if not target or (target in wanted.listings and target not in listed):
            continue
        found = listed.get(target) or next((row.spec() for row in shown.filter(name=target)), None)
        where = wanted.listings[name].where.at("confirm", "capability")
        if found is None:
            fix = did_you_mean(target, [*listed, *shown.values_list("name", flat=True)])
            report.add(where, ConfigError(f"There is no capability '{target}'.{fix}"))
        elif found.actual_effect != "read":
            report.add(
                where, ConfigError(f"'{target}' is not a read. Name one that changes nothing.")
            )
    dropped = {row.name: row.owner for row in wanted.dropped}
    for row in others.filter(settings__contains='"confirm":'):
        target = row.settings.get("confirm", {}).get("capability")
        if target not in dropped and target not in listed:
            continue
        subject = f"'{row}'" if actor.may_on("view", row) else "Another team's capability"
        reason = f"{subject} is confirmed by '{target}', which must therefore"
        if target in dropped:
            report.add(None, ConfigError(f"{reason} stay in the manifest '{dropped[target]}'."))
        elif listed[target].actual_effect != "read":
            report.add(wanted.listings[target].where, ConfigError(f"{reason} stay a read."))
