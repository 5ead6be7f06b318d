"""Actions on people: creating, changing and recovering their accounts."""

from collections.abc import Iterable
from typing import Any

from axes.handlers.proxy import AxesProxyHandler
from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db.models import Sum
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import logins, second_factors
from accounts.groups import get_or_create_group
from accounts.models import PersonChange
from audit.writer import record_event
from registry.actions import VersionConflict, changed_meanwhile, config_transaction, content_version
from runtime.actors import Actor
from runtime.errors import ConfigError, did_you_mean


def find_person(name: str) -> User:
    if name.isprintable() and (person := User.objects.filter(username=name).first()):
        return person
    fix = did_you_mean(name, User.objects.values_list("username", flat=True))
    raise ConfigError(_("There is no person named '%s'.") % name + fix)


def is_name_taken(name: str) -> bool:
    """A name stays taken even if its account is renamed or deleted with SQL."""
    tables = (User.objects, PersonChange.objects)
    return any(table.filter(username__iexact=name).exists() for table in tables)


def create_person(
    name: str,
    password: str | None,
    groups: Iterable[str] = (),
    superuser: bool = False,
    *,
    actor: Actor,
    email: str = "",
) -> User:
    actor.require("add", User)
    person = User(username=name, email=email, is_staff=True, is_superuser=superuser)
    _validate(person)
    _set_password(person, password)
    with config_transaction():
        if is_name_taken(person.username):
            raise VersionConflict(_("There is already a person named '%s'.") % name, ("name",))
        memberships = [get_or_create_group(group, actor=actor) for group in groups]
        person.save()
        person.groups.set(memberships)
        record_event(actor, "person.create", person.username, before=None, after=describe(person))
    return person


def change_person(
    name: str,
    *,
    email: str,
    groups: Iterable[str],
    superuser: bool,
    active: bool,
    password: str,
    actor: Actor,
    version: str | None = None,
) -> User:
    """Replace a person's details, if they still have `version`. An empty password keeps the old."""
    actor.require("change", User)
    if name == actor.name and not (superuser and active):
        raise ConfigError(_("You would lock yourself out. Another superuser must do this."))
    with config_transaction():
        person = User.objects.get(username=name)
        if version not in (None, version_of(person)):
            raise changed_meanwhile()
        before = describe(person)
        person.email, person.is_superuser, person.is_active = email, superuser, active
        _validate(person)
        if password:
            _set_password(person, password)
            record_event(actor, "person.password", name)
        person.save()
        person.groups.set([get_or_create_group(group, actor=actor) for group in groups])
        if (after := describe(person)) != before:
            record_event(actor, "person.update", name, before=before, after=after)
    return person


def recover(person: User, password: str, *, actor: Actor) -> None:
    """Let a person in again: reactivate them with a new password, no second factor, no lockout."""
    actor.require("change", User)
    _set_password(person, password)
    with config_transaction():
        before = describe(person)
        person.is_active = person.is_staff = True
        person.save(update_fields=["password", "is_active", "is_staff"])
        second_factors.remove_all(person, actor=actor)
        AxesProxyHandler.reset_attempts(username=person.username)
        name = person.username
        record_event(actor, "person.recover", name, before=before, after=describe(person))


def lockouts_of(person: User) -> list[str]:
    """The addresses from which the person is locked out, after too many failed logins."""
    if logins.has_guessed_too_often(person):
        return [_("every address")]
    attempts = AccessAttempt.objects.filter(
        username=person.username, attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME
    )
    by_address = attempts.values("ip_address").annotate(failures=Sum("failures_since_start"))
    locked = by_address.filter(failures__gte=settings.AXES_FAILURE_LIMIT)
    return sorted(str(one["ip_address"]) for one in locked)


def lift_lockout(person: User, *, actor: Actor) -> None:
    actor.require("change", User)
    with config_transaction():
        AxesProxyHandler.reset_attempts(username=person.username)
        record_event(actor, "person.unlock", person.username)


def describe(person: User) -> dict[str, Any]:
    """A person's details, as the audit log records them."""
    return {
        "name": person.username,
        "email": person.email,
        "active": person.is_active,
        "superuser": person.is_superuser,
        "groups": sorted(group.name for group in person.groups.all()),
    }


def version_of(person: User) -> str:
    return content_version(describe(person))


def _validate(person: User) -> None:
    try:
        person.clean_fields(exclude=["password"])
        person.clean()
    except ValidationError as error:
        place = "name" if "username" in error.message_dict else "email"
        raise ConfigError(" ".join(error.messages), (place,)) from None


def _set_password(person: User, password: str | None) -> None:
    """With None, no password is accepted for the person."""
    try:
        if password is not None:
            validate_password(password, person)
    except ValidationError as error:
        raise ConfigError(" ".join(error.messages), ("password",)) from None
    person.set_password(password)
