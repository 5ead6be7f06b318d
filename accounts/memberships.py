"""Which people are active, and their groups, as the path of a call needs them."""

import time
from dataclasses import dataclass

from django.contrib.auth.models import User

from accounts.person_cache import cached_by_person
from accounts.providers.models import valid_until


@dataclass(frozen=True, slots=True)
class Membership:
    groups: tuple[str, ...]
    # The Unix time from which the person is paused, because their provider has not confirmed them.
    valid_until: float


def _load(usernames: list[str]) -> dict[str, Membership]:
    """Deactivated people are left out."""
    active = User.objects.filter(username__in=usernames, is_active=True, is_staff=True)
    return {
        person.username: Membership(
            tuple(sorted(group.name for group in person.groups.all())), valid_until(person)
        )
        for person in active.select_related("identity").prefetch_related("groups")
    }


_cached = cached_by_person(_load)


async def groups_of(username: str) -> tuple[str, ...] | None:
    """The person's groups, or None if the person is unknown, deactivated or paused."""
    return _current_groups(await _cached(username))


def groups_of_blocking(username: str) -> tuple[str, ...] | None:
    """The same as `groups_of`, for code that uses the ORM."""
    return groups_of_each([username]).get(username)


def groups_of_each(usernames: list[str]) -> dict[str, tuple[str, ...] | None]:
    return {name: _current_groups(membership) for name, membership in _load(usernames).items()}


def _current_groups(membership: Membership | None) -> tuple[str, ...] | None:
    return membership.groups if membership and membership.valid_until > time.time() else None
