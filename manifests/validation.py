"""Validating the listed entries, and working out the desired state of the configuration."""

from dataclasses import dataclass

from acl.models import Rule
from gateway.remote_agents.models import Route
from gateway.validation.references import Draft, find_problems
from manifests.error_report import ErrorReport
from manifests.layout import ALLOW_ALL, KINDS, Listing, Manifests
from manifests.shorthand import parse_capability, split_inline_connector
from registry.actions import usable_connectors
from registry.models import Capability, ConfigObject, Connector
from registry.names import normalise
from registry.specs import Entry
from runtime.actors import Actor, Forbidden
from runtime.errors import ConfigError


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
    _refuse_hidden(wanted, report, actor)
    drafts = {
        model: Draft(kind.specs, kind.dropped, kind.listings.keys() - kind.specs.keys())
        for model, kind in wanted.items()
    }
    for model, name, error in find_problems(drafts, actor):
        listed = wanted[model].listings.get(name)
        report.add(listed.where if listed else None, error)
    report.raise_if_any()
    return wanted


def _refuse_hidden(
    wanted: dict[type[ConfigObject], DesiredState], report: ErrorReport, actor: Actor
) -> None:
    """Stop before references are checked, since those errors tell what a stored entry holds."""
    for model, kind in wanted.items():
        if not actor.may_on("view", *kind.dropped):
            raise Forbidden("A manifest of this name owns entries that you may not remove.")
        if actor.may("view", model):
            continue
        listed = model._default_manager.filter(name__in=list(kind.specs))
        if hidden := listed.exclude(pk__in=actor.restrict(listed)):
            for row in hidden:
                message = f"The name '{row.name}' is taken by an entry that you may not change."
                report.add(kind.listings[row.name].where, Forbidden(message))
            report.raise_if_any()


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
