"""Actions on configuration. Each checks its actor's rights, and is audited in its transaction.

An action that takes `version` raises `VersionConflict` unless the object still has that version.
Version 0 means that the object must not exist yet, and None accepts any version.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Generic, Literal, TypeVar, cast

from django.db import transaction
from django.db.models import F, ProtectedError, QuerySet
from django.utils.translation import gettext as _

from audit.credentials import unmask_credentials
from audit.models import Event
from audit.writer import Row, event, record_event, record_events
from registry import host_access
from registry.models import Capability, ConfigObject, Connector, Secret, no_connector
from registry.specs import Entry
from runtime import jsontext, keyring
from runtime.actors import Actor, Forbidden
from runtime.errors import ConfigError, did_you_mean
from runtime.models import Installation

Kind = TypeVar("Kind", bound=ConfigObject)
Named = TypeVar("Named", bound=ConfigObject | Secret)

MAX_SECRET_CHARS = 64 * 1024


class VersionConflict(ConfigError):
    """The object is not as the caller last saw it."""


@dataclass(frozen=True)
class Change(Generic[Kind]):
    verb: Literal["create", "update", "keep"]
    target: Kind
    before: dict[str, Any] | None
    # What an update overwrote. Applying a manifest asks for consent if these matter.
    previous_owner: str
    overwrote_console_edit: bool


@contextmanager
def config_transaction() -> Iterator[None]:
    """A transaction that excludes every other change of configuration."""
    with transaction.atomic(savepoint=False):
        keyring.current()
        Installation.objects.select_for_update().get()
        yield


def record_change(actor: Actor, action: str, subject: str, **details: Any) -> None:
    """Audit a change, and make every process reload the configuration before its next call."""
    _record_changes([event(actor, action, subject, **details)])


def find(model: type[Named], name: str) -> Named:
    if found := model._default_manager.filter(name=name).first():
        return cast(Named, found)
    fix = did_you_mean(name, model._default_manager.values_list("name", flat=True))
    raise ConfigError(f"There is no {model._meta.verbose_name} '{name}'.{fix}")


def usable_connectors(actor: Actor, verb: str, model: type[Named]) -> QuerySet[Connector]:
    """The connectors on which the actor may add or change a capability or a secret."""
    connectors = Connector.objects.all()
    return connectors if actor.may(verb, model) else actor.restrict(connectors, "manage")


def visible_recipients(actor: Actor) -> QuerySet[Connector]:
    """The connectors that the actor is shown among those that have a secret."""
    connectors = Connector.objects.all()
    return connectors if actor.may("view", Secret) else actor.restrict(connectors, "read")


def save_entry(
    model: type[Kind],
    entry: Mapping[str, Any],
    *,
    actor: Actor,
    manifest: str | None,
    version: int | None = None,
) -> Change[Kind]:
    """Create or update an object from its whole entry.

    `manifest` is the name of the manifest that lists it, "" for one with no name, and None when
    a person makes the change in the console.
    """
    with config_transaction():
        if model is Capability and not (actor.may("add", model) or actor.may("change", model)):
            # Checked first, because an error from parsing could name another team's connector.
            own = list(usable_connectors(actor, "add", model).values_list("name", flat=True))
            if (name := entry.get("connector")) not in own:
                raise Forbidden(str(no_connector(str(name), own)), ("connector",))
        spec = model.parse(entry)
        versions = {spec.name: version}
        return save_entries(model, [spec], actor=actor, manifest=manifest, versions=versions)[0]


def save_entries(
    model: type[Kind],
    specs: Sequence[Entry],
    *,
    actor: Actor,
    manifest: str | None,
    versions: Mapping[str, int | None] = {},
) -> list[Change[Kind]]:
    """`save_entry` for many parsed entries with different names, in a few queries."""
    with config_transaction():
        stored = model._default_manager.in_bulk([spec.name for spec in specs], field_name="name")
        revisions = [
            (spec, None if versions.get(spec.name) == 0 else stored.get(spec.name))
            for spec in specs
        ]
        beyond_permissions = [
            (spec, old)
            for spec, old in revisions
            if not actor.may("change" if old else "add", model)
        ]
        if beyond_permissions:
            actor.check_entries(model, beyond_permissions)
        for spec, old in revisions:
            _check_version(spec.name, stored.get(spec.name), versions.get(spec.name))
            if not actor.has_host_access:
                host_access.check(old, model, spec)
        changes = [_revise(old or model(), spec, manifest) for spec, old in revisions]
        _save(model, [(c.target, c.before) for c in changes if c.verb != "keep"], actor)
    return changes


def saved_versions(target: ConfigObject, *, actor: Actor) -> QuerySet[Event]:
    """Events, newest first, whose details hold `version`, `before` and `after`."""
    actor.require_on("view", target)
    kind = target._meta.model_name
    events = Event.objects.filter(subject=target.name).order_by("-pk")
    # Events before the last removal are about another object of the same name.
    removed = events.filter(action=f"{kind}.remove").values_list("pk", flat=True).first()
    saved = events.filter(action__in=[f"{kind}.create", f"{kind}.update"], pk__gt=removed or 0)
    if isinstance(target, Capability) and not actor.may("view", Capability):
        own = list(actor.restrict(Connector.objects.all(), "read").values_list("name", flat=True))
        created = saved.filter(action=f"{kind}.create")
        saved = created | saved.filter(details__before__connector__in=own)
        return saved.filter(details__after__connector__in=own)
    return saved


def roll_back(
    target: Kind, to_version: int, *, actor: Actor, version: int | None = None
) -> Change[Kind]:
    """Save an earlier version again as the newest. What is switched off stays off."""
    with config_transaction():
        actor.require_on("change", target)
        _reload(target, version)
        saved = saved_versions(target, actor=actor).filter(details__version=to_version).first()
        if saved is None:
            raise ConfigError(_("There is no version %d.") % to_version)
        entry = unmask_credentials(saved.details["after"], target.entry())
        entry["enabled"] = target.enabled
        return save_entry(type(target), entry, actor=actor, manifest=None)


def switch(target: ConfigObject, *, on: bool, actor: Actor, version: int | None = None) -> None:
    """Switch an object on or off. No manifest switches it back on."""
    with config_transaction():
        actor.require_on("change", target)
        _reload(target, version)
        before = target.entry()
        target.enabled, target.switched_off = on, not on
        _save(type(target), [(target, before)], actor)


def set_manifest(
    model: type[Kind], targets: Sequence[Kind], manifest: str, *, actor: Actor
) -> None:
    """Make a manifest the owner of these."""
    action = f"{model._meta.model_name}.hand_over"
    with config_transaction():
        actor.require_on("change", *targets)
        record_events(
            [event(actor, action, t.name, previous_owner=t.owner, owner=manifest) for t in targets]
        )
        model._default_manager.filter(pk__in=[t.pk for t in targets]).update(owner=manifest)


def remove(target: ConfigObject, *, actor: Actor, version: int | None = None) -> None:
    with config_transaction():
        actor.require_on("delete", target)
        _reload(target, version)
        remove_all(type(target), [target], actor=actor)


def remove_all(model: type[Kind], targets: Sequence[Kind], *, actor: Actor) -> None:
    action = f"{model._meta.model_name}.remove"
    with config_transaction():
        actor.require_on("delete", *targets)
        try:
            model._default_manager.filter(pk__in=[target.pk for target in targets]).delete()
        except ProtectedError as error:
            names = ", ".join(f"'{target}'" for target in targets[:5])
            users = ", ".join(sorted(map(str, error.protected_objects))[:5])
            message = _("%(names)s is still used by: %(users)s. Remove those first.")
            raise ConfigError(message % {"names": names, "users": users}) from None
        _record_changes(
            [event(actor, action, t.name, before=t.entry(), after=None) for t in targets]
        )


def set_secret(
    name: str,
    value: str,
    connectors: Sequence[Connector],
    *,
    actor: Actor,
    replace: bool = True,
    version: str | None = None,
) -> Secret:
    """Store a secret for these connectors, bound to the origin that they point at now."""
    Entry.parse({"name": name})
    if not 0 < len(value) <= MAX_SECRET_CHARS or "\0" in value:
        message = _("A secret is 1 to %d characters of text.") % MAX_SECRET_CHARS
        raise ConfigError(message, ("value",))
    with config_transaction():
        stored = list(Secret.objects.filter(name=name))
        verb = "change" if stored and replace else "add"
        if not actor.may(verb, Secret):
            actor.require_on("manage", *connectors)
        if stored and not replace:
            message = _("A secret named '%s' already exists.")
            raise VersionConflict(message % name, ("name",))
        actor.require_on("change", *stored)
        if version is not None and [version] != [one.version for one in stored]:
            raise changed_meanwhile()
        origins = sorted({connector.spec().origin() for connector in connectors})
        if len(origins) != 1:
            message = _("Give the secret to one or more connectors that share one origin.")
            if origins:
                message += " " + _("These point at: %s.") % ", ".join(origins)
            raise ConfigError(message, ("connectors",))
        encrypted = keyring.current().encrypt(value.encode())
        secret, _created = Secret.objects.update_or_create(
            name=name, defaults={"encrypted_value": encrypted, "origin": origins[0]}
        )
        secret.connectors.set(connectors)
        names = sorted(connector.name for connector in connectors)
        record_change(actor, "secret.set", name, origin=secret.origin, connectors=names)
    return secret


def remove_secret(secret: Secret, *, actor: Actor) -> None:
    with config_transaction():
        actor.require_on("delete", secret)
        secret.delete()
        record_change(actor, "secret.remove", secret.name)


def rotate_master_key(new_key: str, *, actor: Actor) -> None:
    if not actor.has_host_access:
        raise Forbidden
    with config_transaction():
        keyring.rewrap(new_key)
        record_event(actor, "master_key.rotate", "installation")


def _reload(target: ConfigObject, version: int | None) -> None:
    """Read the object again under the lock, and check that it is the version that was seen."""
    try:
        target.refresh_from_db()
    except target.DoesNotExist:
        raise changed_meanwhile() from None
    _check_version(target.name, target, version)


def _check_version(name: str, stored: ConfigObject | None, version: int | None) -> None:
    if version == 0 and stored:
        raise VersionConflict(_("'%s' already exists.") % name, ("name",))
    if version not in (None, stored.version if stored else 0):
        raise changed_meanwhile()


def content_version(content: Any) -> str:
    """The version of something that has no version number: a digest of what it holds."""
    return sha256(jsontext.sorted_dumps(content)).hexdigest()[:16]


def changed_meanwhile() -> VersionConflict:
    return VersionConflict(_("Someone changed this after you opened it. Open it again to see how."))


def _revise(target: Kind, spec: Entry, manifest: str | None) -> Change[Kind]:
    before = target.entry() if target.pk else None
    owner, edited, settings = target.owner, target.edited_in_console, target.settings
    target.set_spec(spec)
    rewritten = before is None or differ(settings, target.settings)
    if manifest is None:
        target.edited_in_console = edited or rewritten
        if spec.enabled != target.enabled:
            target.switched_off = not spec.enabled
    elif rewritten:
        target.edited_in_console = False
        target.owner = manifest or owner
    target.enabled = spec.enabled and not target.switched_off
    if not rewritten and target.entry() == before:
        return Change("keep", target, before, owner, overwrote_console_edit=False)
    return Change("update" if before else "create", target, before, owner, edited and rewritten)


def _save(
    model: type[Kind], revised: Sequence[tuple[Kind, dict[str, Any] | None]], actor: Actor
) -> None:
    """Store the next version of each object. Each is paired with its previous entry."""
    events = []
    for target, before in revised:
        target.version += 1
        action = f"{model._meta.model_name}.{'update' if before else 'create'}"
        details = {"version": target.version, "before": before, "after": target.entry()}
        events.append(event(actor, action, target.name, **details))
    targets = [target for target, _ in revised]
    model.resolve_references(targets)
    model._default_manager.bulk_create(
        targets,
        batch_size=500,
        update_conflicts=True,
        unique_fields=["pk"],
        update_fields=[field.name for field in model._meta.fields if not field.primary_key],
    )
    _record_changes(events)


def _record_changes(events: Sequence[Row]) -> None:
    if events:
        Installation.objects.update(generation=F("generation") + 1)
        record_events(events)


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **after} if differ(before.get(key), after.get(key))]


def differ(one: Any, other: Any) -> bool:
    # They are compared as JSON, because in Python 1 equals True.
    return jsontext.sorted_dumps(one) != jsontext.sorted_dumps(other)
