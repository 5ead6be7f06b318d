"""Groups of people: the built-in groups, and the actions that change a group or its rights."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.contrib.auth.models import Group, Permission
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from guardian.shortcuts import assign_perm

from accounts.group_references import all_references
from accounts.models import SecondFactorRequirement
from accounts.providers.specs import MAX_GROUP_NAME
from accounts.team_rights import Right
from audit.writer import record_event
from registry.actions import VersionConflict, changed_meanwhile, config_transaction, content_version
from registry.models import Connector
from registry.specs import Entry
from runtime.actors import Actor, Forbidden
from runtime.errors import ConfigError, did_you_mean

_MANAGED = (
    "connector",
    "capability",
    "route",
    "secret",
    "agent",
    "rule",
    "key",
    "grant",
    "channel",
    "hook",
)

BUILT_IN = {
    "operators": [
        *(f"{verb}_{model}" for model in _MANAGED for verb in ("view", "add", "change", "delete")),
        "view_clientconnection",
        "delete_clientconnection",
        "view_connectedaccount",
        "delete_connectedaccount",
        "view_call",
        "resolve_call",
        "try_connector",
        "view_callrecord",
    ],
    "approvers": ["decide_ticket"],
    "auditors": ["view_callrecord", "view_event"],
}


def ensure_built_in(**_signal: Any) -> None:
    """Create the built-in groups and add the permissions that they lack. None is removed."""
    for name, codenames in BUILT_IN.items():
        group, _created = Group.objects.get_or_create(name=name)
        group.permissions.add(*Permission.objects.filter(codename__in=codenames))


def grantable() -> QuerySet[Permission]:
    """The permissions that a superuser can give to a group."""
    codenames = [codename for held in BUILT_IN.values() for codename in held]
    return Permission.objects.filter(codename__in=codenames).select_related("content_type")


def names() -> list[str]:
    """The groups that exist, and those that an approval, a `sign_in` or a rule names."""
    wanted = {reference.group for reference in all_references() if reference.group}
    return sorted(wanted.union(Group.objects.values_list("name", flat=True)))


def check_known(name: str) -> None:
    if name not in (known := names()):
        fix = did_you_mean(name, known) or " " + _("The groups are: %s.") % ", ".join(known)
        raise ConfigError(_("There is no group '%s'.") % name + fix, ("groups",))


def get_or_create_group(name: str, *, actor: Actor) -> Group:
    """Find a group. A group that the configuration names is created on first use."""
    check_known(name)
    return Group.objects.filter(name=name).first() or create_group(name, (), actor=actor)


def create_group(name: str, permissions: Iterable[Permission], *, actor: Actor) -> Group:
    actor.require("add", Group)
    Entry.parse({"name": name})
    if len(name) > MAX_GROUP_NAME:
        raise ConfigError(
            _("A group's name has at most %d characters.") % MAX_GROUP_NAME, ("name",)
        )
    with config_transaction():
        group, created = Group.objects.get_or_create(name=name)
        if not created:
            raise VersionConflict(_("'%s' already exists.") % name, ("name",))
        group.permissions.set(permissions)
        record_event(actor, "group.create", name, before=None, after=describe(group))
    return group


def set_permissions(group: Group, permissions: Iterable[Permission], *, actor: Actor) -> None:
    actor.require("change", Group)
    with config_transaction():
        before = describe(group)
        group.permissions.set(permissions)
        if (after := describe(group)) != before:
            record_event(actor, "group.update", group.name, before=before, after=after)


def requires_second_factor(group: Group) -> bool:
    return SecondFactorRequirement.objects.filter(group=group).exists()


def set_second_factor(group: Group, *, required: bool, actor: Actor) -> None:
    actor.require("change", Group)
    with config_transaction():
        before = describe(group)
        if required:
            SecondFactorRequirement.objects.get_or_create(group=group)
        else:
            SecondFactorRequirement.objects.filter(group=group).delete()
        if (after := describe(group)) != before:
            record_event(actor, "group.update", group.name, before=before, after=after)


def rights_of(group: Group) -> dict[Right, list[str]]:
    """For each right, the names of the connectors on which the group holds it."""
    rows = group.groupobjectpermission_set.values_list("permission__codename", "object_pk")
    held = {(right, int(pk)) for right, pk in rows}
    connectors = Connector.objects.filter(pk__in={pk for _, pk in held}).values_list("pk", "name")
    return {right: [name for pk, name in connectors if (right, pk) in held] for right in Right}


def set_rights(group: Group, rights: Mapping[Right, Iterable[str]], *, actor: Actor) -> None:
    """Replace all of a team's rights on connectors."""
    actor.require("change", Group)
    with config_transaction():
        before = describe(group)
        group.groupobjectpermission_set.all().delete()
        for right, names in rights.items():
            connectors: Any = Connector.objects.filter(name__in=names)
            assign_perm(f"registry.{right}", group, connectors)
        if (after := describe(group)) != before:
            record_event(actor, "group.grant", group.name, before=before, after=after)


def change_group(
    group: Group,
    permissions: Iterable[Permission],
    rights: Mapping[Right, Iterable[str]],
    *,
    second_factor: bool,
    actor: Actor,
    version: str | None = None,
) -> None:
    """Replace all of a group's settings, if it still has `version`."""
    actor.require("change", Group)
    with config_transaction():
        _check_version(group, version)
        set_permissions(group, permissions, actor=actor)
        set_second_factor(group, required=second_factor, actor=actor)
        set_rights(group, rights, actor=actor)


def remove_group(group: Group, *, actor: Actor, version: str | None = None) -> None:
    actor.require("delete", Group)
    if group.name in BUILT_IN:
        raise Forbidden(_("A built-in group cannot be deleted."))
    with config_transaction():
        _check_version(group, version)
        _check_removal_widens_nothing(group)
        record_event(actor, "group.remove", group.name, before=describe(group), after=None)
        group.delete()


def version_of(group: Group) -> str:
    """It leaves out the members, which are changed with each person."""
    return content_version(describe(group) | {"members": None})


def _check_version(group: Group, version: str | None) -> None:
    if not Group.objects.filter(pk=group.pk).exists() or version not in (None, version_of(group)):
        raise changed_meanwhile()


def _check_removal_widens_nothing(group: Group) -> None:
    names = [group.name, None] if group.user_set.exists() else [group.name]
    if entries := {one.entry for one in all_references() if one.restricts and one.group in names}:
        message = _(
            "Deleting '%(group)s' could let its members do more, because of: %(entries)s. "
            "Change those first."
        )
        raise ConfigError(message % {"group": group.name, "entries": ", ".join(sorted(entries))})


def describe(group: Group) -> dict[str, Any]:
    """A group's settings and members, as the audit log records them."""
    return {
        "name": group.name,
        "permissions": sorted(group.permissions.values_list("codename", flat=True)),
        "connectors": {right.name.lower(): names for right, names in rights_of(group).items()},
        "second_factor": requires_second_factor(group),
        "members": sorted(group.user_set.values_list("username", flat=True)),
    }
