"""Finding the entries of the configuration that name a group of people."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.apps import apps

from registry.conditions import groups_read
from registry.models import ConfigObject
from registry.specs import DATA_CONTROL_KEYS


class Reference(NamedTuple):
    # The entry's kind and name, such as "rule engineers".
    entry: str
    # None if a condition reads the groups in a way that may depend on any of them.
    group: str | None
    # Whether a person who leaves the group may be able to do more than before.
    restricts: bool


def all_references() -> Iterator[Reference]:
    for model in apps.get_models():
        if issubclass(model, ConfigObject):
            for name, settings in model._default_manager.values_list("name", "settings"):
                yield from references_in(f"{model._meta.model_name} {name}", settings)


def references_in(entry: str, settings: dict[str, Any]) -> Iterator[Reference]:
    approval = settings.get("approval") or {}
    for holder in approval, settings.get("require_approval") or {}, settings.get("sign_in") or {}:
        yield from (Reference(entry, group, False) for group in holder.get("groups", ()))
    if "role" in settings:  # It is a rule.
        restricts = settings.get("require_approval") is not None or any(
            map(settings.get, ("deny", *DATA_CONTROL_KEYS))
        )
        yield from (Reference(entry, group, restricts) for group in settings.get("groups") or ())
    for condition in filter(None, (settings.get("when"), approval.get("when"))):
        named, reads_others = groups_read(condition)
        yield from (Reference(entry, group, True) for group in sorted(named))
        if reads_others:
            yield Reference(entry, None, True)
