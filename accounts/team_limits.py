"""Team limits: what a team's manager may not save, because it would reach beyond the team."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth.models import User
from django.db.models import Model
from django.utils.translation import gettext as _
from yarl import URL

from accounts.team_rights import Right, connectors_with
from registry import names
from registry.models import Capability, Connector
from registry.specs import DATA_CONTROL_KEYS, NAMED_READ_KEYS, CapabilitySpec, ConnectorSpec
from runtime.actors import Actor, Forbidden

_RESTRICTIONS = ("require_approval", *DATA_CONTROL_KEYS)
_READS_THE_CALL = re.compile(r"\b(args|result|capability)\b")
# The keys of a capability that change neither what it sends nor what it returns.
_FREE = {
    *("description", "enabled", "sensitive", "approval", "mode", "timeout_ms", "retry", "cost"),
    *("rate_limit", "max_calls_per_trace", "max_result_chars", "output_schema", "imported"),
}


def check_entries(user: User, model: type[Model], revisions: Sequence[tuple[Any, Any]]) -> None:
    """Raise `Forbidden` unless team rights alone let this person save each spec over its object."""
    managed = dict(connectors_with(user, Right.MANAGE).values_list("pk", "name"))
    if model is Connector and all(old and old.pk in managed for _spec, old in revisions):
        for spec, old in revisions:
            _check_connector(old.spec(), spec)
    elif model is Capability and all(
        spec.connector in managed.values() and (old is None or old.connector_id in managed)
        for spec, old in revisions
    ):
        _check_capabilities(user, managed, revisions)
    else:
        raise Forbidden


def check_source(actor: Actor, connector: Connector, url: str) -> None:
    """An import fetches its description from inside the gateway's network, so limit where from."""
    if not url or actor.may("add", Connector):
        return
    origin = str(URL(connector.settings["base_url"]).origin())
    if not url.startswith(f"{origin}/"):
        raise Forbidden(_("Give an address at %s, or upload the file.") % origin, ("source",))


def _check_connector(before: ConnectorSpec, after: ConnectorSpec) -> None:
    key = "base_url" if hasattr(before, "base_url") else "url"
    if before.origin() != after.origin() or getattr(before, key, 0) != getattr(after, key, 0):
        raise Forbidden(_("Only an operator may change where a connector points."), (key,))
    for key in ("type", "data_flow"):
        if getattr(before, key) != getattr(after, key):
            raise Forbidden(_("Only an operator may change a connector's '%s'.") % key, (key,))


def _check_capabilities(
    user: User, managed: Collection[int], revisions: Sequence[tuple[Any, Any]]
) -> None:
    own = set(Capability.objects.filter(connector__in=managed).values_list("name", flat=True))
    new = [spec for spec, old in revisions if old is None]
    for connector in {spec.connector for spec in new}:
        _check_new_names(connector, [spec.name for spec in new if spec.connector == connector], own)
    _check_restricting_rules(revisions)
    own |= {spec.name for spec in new}
    approved = set(connectors_with(user, Right.APPROVE).values_list("name", flat=True))
    own_groups = set(user.groups.values_list("name", flat=True))
    for spec, old in revisions:
        before = old and old.spec()
        # The gateway makes these reads whatever the rules say.
        for key in NAMED_READ_KEYS:
            read = getattr(spec, key)
            if read and read != getattr(before, key, None) and read.capability not in own:
                message = _("Name a read on a connector that you manage.")
                raise Forbidden(message, (key, "capability"))
        added_groups = _approval_groups(spec) - _approval_groups(before)
        if added_groups & own_groups and spec.connector not in approved:
            message = _("You cannot name a group of your own without the right to approve here.")
            raise Forbidden(message, ("approval", "groups"))


def _check_restricting_rules(revisions: Sequence[tuple[Any, Any]]) -> None:
    """Refuse a change by which a team could do what a rule restricts, where the rule misses it."""
    changed: dict[str, list[str]] = {}
    for spec, old in revisions:
        if old is None or spec.model_dump(exclude=_FREE) != old.spec().model_dump(exclude=_FREE):
            changed.setdefault(spec.connector, []).append(spec.name)
    rules = [rule.spec() for rule in apps.get_model("acl", "Rule").objects.all()]
    rules = [rule for rule in rules if any(getattr(rule, key) for key in _RESTRICTIONS)]
    for connector, its_names in changed.items():
        stored = Capability.objects.filter(connector__name=connector).values_list("name", flat=True)
        prefixes = (
            f"{names.normalise(connector)}.",
            *(f"{n.partition('.')[0]}." for n in its_names),
        )
        for rule in rules:
            covers = names.matcher(tuple(rule.match)).match
            if not (any(map(covers, stored)) or any(p.startswith(prefixes) for p in rule.match)):
                continue
            reads_the_call = rule.redact_fields or _READS_THE_CALL.search(rule.when or "")
            if name := next((n for n in its_names if reads_the_call or not covers(n)), None):
                message = _(
                    "A rule restricts calls to this connector, and might miss '%s'. "
                    "Only an operator may add it, or change what it sends or returns."
                )
                raise Forbidden(message % name)


def _approval_groups(spec: CapabilitySpec | None) -> set[str]:
    return set(spec.approval.groups) if spec and spec.approval else set()


def _check_new_names(connector: str, new: list[str], own: set[str]) -> None:
    """Rules match names, so a name decides which agents are offered the capability."""
    own_prefix = f"{names.normalise(connector)}."
    prefixes = sorted({own_prefix, *(f"{name.partition('.')[0]}." for name in own if "." in name)})
    if not all(name.startswith(tuple(prefixes)) for name in new):
        raise Forbidden(_("Start the name with one of: %s") % ", ".join(prefixes), ("name",))
    foreign = set(Capability.objects.values_list("name", flat=True)) - own
    # The acl package imports this one, so its model is looked up by name.
    rules = apps.get_model("acl", "Rule").objects.values_list("settings", flat=True)
    for pattern in {pattern for rule in rules for pattern in rule.get("allow", ())} - {"*"}:
        covers = names.matcher((pattern,)).match
        if not (name := next(filter(covers, new), None)) or any(map(covers, own)):
            continue
        if not pattern.startswith(own_prefix) or any(map(covers, foreign)):
            message = _("A rule that is not about your team's capabilities covers '%s'.")
            raise Forbidden(message % name, ("name",))
