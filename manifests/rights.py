"""What an actor may put in a manifest. The actions check again, but cannot name a line."""

from typing import Any

from manifests.error_report import ErrorReport
from manifests.layout import Manifests
from manifests.validation import DesiredState
from registry import host_access
from registry.actions import Change, differ
from registry.models import Capability, ConfigObject, Connector
from runtime.actors import Actor, Forbidden


def check_kinds(manifests: Manifests, actor: Actor) -> None:
    """Call this before validating, since an error about an entry may name other objects."""
    first_of_kind = {listing.model: listing for listing in reversed(manifests.listings)}
    has_team = actor.restrict(Connector.objects.all(), "read").exists()
    report = ErrorReport()
    for model, listing in first_of_kind.items():
        through_team = has_team and model in (Connector, Capability)
        if not (through_team or actor.may("view", model) or actor.may("add", model)):
            message = f"Your groups do not allow you to change {model._meta.verbose_name_plural}."
            report.add(listing.where, Forbidden(message))
    report.raise_if_any()


def check_host_access(
    wanted: dict[type[ConfigObject], DesiredState], report: ErrorReport, actor: Actor
) -> None:
    if actor.has_host_access:
        return
    for model, kind in wanted.items():
        stored = _visible(model, kind, actor)
        for name, spec in kind.specs.items():
            try:
                host_access.check(stored.get(name), model, spec)
            except Forbidden as error:
                message = f"'{name}' uses the gateway's host. {host_access.WHO_HAS_IT}"
                report.add(kind.listings[name].where, Forbidden(message, error.place))
    report.raise_if_any()


def unchanged_and_read_only(
    model: type[ConfigObject], kind: DesiredState, actor: Actor
) -> dict[str, Change[Any]]:
    """To list an entry as it already is, an actor needs only the right to see it."""
    if actor.may("change", model):
        return {}
    return {
        name: Change("keep", row, row.entry(), row.owner, overwrote_console_edit=False)
        for name, row in _visible(model, kind, actor).items()
        if not differ(row.entry(), kind.specs[name].document())
    }


def _visible(model: type[ConfigObject], kind: DesiredState, actor: Actor) -> dict[str, Any]:
    rows = actor.restrict(model._default_manager.all())
    # A capability's spec needs its connector.
    return rows.select_related().in_bulk(list(kind.specs), field_name="name")
