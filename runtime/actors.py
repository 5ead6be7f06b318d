"""Actors: who makes a change, and with which rights. Every action takes one and checks it.

A right is a verb on a model: view, add, change, delete, or one of a model's own, such as decide on
a ticket. A person's actor is in `accounts.actors`, and an agent's is in `acl.actors`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from django.core.exceptions import PermissionDenied
from django.utils.translation import gettext as _

from runtime.errors import ConfigError, Place

if TYPE_CHECKING:
    from django.db.models import Model, QuerySet

Row = TypeVar("Row", bound="Model")


class Forbidden(ConfigError, PermissionDenied):
    """The actor lacks a right. Over HTTP, this is status 403."""

    def __init__(self, message: str = "", place: Place = ()) -> None:
        super().__init__(message or _("Your groups do not allow this."), place)


class Actor(ABC):
    # What the audit log calls this actor.
    name: str
    # Whether its manifests may use the environment, files and programs of the gateway's host.
    has_host_access: bool = False

    def __str__(self) -> str:
        return self.name

    def audit_details(self) -> dict[str, str]:
        """What each of its events records about it, besides its name."""
        return {}

    def require_scope(self, scope: str) -> None:  # noqa: B027
        """Raise `Forbidden` if it acts through a personal token that lacks this scope."""

    def with_all_scopes(self) -> Actor:
        """Use it only to read, or for changes that are certain to be rolled back."""
        return self

    @abstractmethod
    def may(self, verb: str, model: type[Model]) -> bool:
        """Whether the actor has this right on every object of the model."""

    def may_some(self, verb: str, model: type[Model]) -> bool:
        """Whether the actor has this right everywhere, or through a team on some connector."""
        return self.may(verb, model)

    def restrict(self, rows: QuerySet[Row], verb: str = "view") -> QuerySet[Row]:
        """Keep the rows on which the actor has this right."""
        return rows if self.may(verb, rows.model) else rows.none()

    def check_entries(self, model: type[Model], revisions: Sequence[tuple[Any, Any]]) -> None:
        """Raise `Forbidden` unless the actor may save these entries without a right on the model.

        Each revision is a spec and the stored object that it replaces, or None if it is new.
        """
        raise Forbidden

    def may_on(self, verb: str, *objects: Model) -> bool:
        """Whether the actor has this right on each of these objects, which are of one model."""
        if not objects or self.may(verb, model := type(objects[0])):
            return True
        keys = {one.pk for one in objects}
        return self.restrict(model._default_manager.filter(pk__in=keys), verb).count() == len(keys)

    def require(self, verb: str, model: type[Model]) -> None:
        if not self.may(verb, model):
            raise Forbidden

    def require_on(self, verb: str, *objects: Model) -> None:
        if not self.may_on(verb, *objects):
            raise Forbidden


@dataclass(frozen=True)
class SystemActor(Actor):
    """The gateway itself, or someone at its local command line. It has every right."""

    name: str
    has_host_access = True

    def may(self, verb: str, model: type[Model]) -> bool:
        return True


GATEWAY = SystemActor("gateway")
