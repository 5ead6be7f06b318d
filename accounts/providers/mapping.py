"""Giving people the groups that their provider's groups are mapped to."""

from typing import Any

from django.contrib.auth.models import Group

from accounts.providers.models import Identity, IdentityProvider, Outage
from audit.writer import record_event
from runtime.actors import GATEWAY


def give_groups(identity: Identity, names: list[str]) -> None:
    """Replace the groups that the provider gave. Call it in a transaction that locks the identity.

    Groups that only a superuser gave are left alone.
    """
    person = identity.person
    before = set(person.groups.values_list("name", flat=True))
    after = before.difference(identity.given_groups).union(names)
    if after != before:
        person.groups.remove(*Group.objects.filter(name__in=before - after))
        person.groups.add(*map(_ensure_group, after - before))
        change = {"before": {"groups": sorted(before)}, "after": {"groups": sorted(after)}}
        record_event(GATEWAY, "person.update", person.username, **change, issuer=identity.issuer)
    identity.given_groups = names
    identity.save(update_fields=["given_groups"])


def apply_provider(provider: IdentityProvider, **_signal: Any) -> None:
    """Make a changed mapping, issuer or switch hold for the provider's people at once."""
    spec = provider.spec()
    for name in spec.map_groups(list(spec.groups)):
        _ensure_group(name)
    Outage.objects.filter(provider=provider).delete()
    for identity in provider.identities.select_for_update().order_by("pk"):
        trusted = provider.enabled and identity.issuer == spec.issuer_id
        _apply(identity, spec.map_groups(identity.claimed_groups) if trusted else None)


def withdraw_provider(instance: IdentityProvider, **_signal: Any) -> None:
    for identity in instance.identities.select_for_update().order_by("pk"):
        _apply(identity, None)


def _apply(identity: Identity, names: list[str] | None) -> None:
    """With None for the names, the identity is suspended."""
    if identity.suspended != (names is None):
        identity.suspended = names is None
        identity.save(update_fields=["suspended"])
    if identity.given_groups != (names or []):
        give_groups(identity, names or [])


def _ensure_group(name: str) -> Group:
    group, created = Group.objects.get_or_create(name=name)
    if created:
        record_event(GATEWAY, "group.create", name, before=None, after={"name": name})
    return group
