"""The names that forms offer in their pickers. Each list holds only what the actor may see."""

from django.contrib.auth.models import Group

from acl.models import Agent, Rule
from gateway.validation.roles import held_roles, roles_in_rules
from registry.models import Capability
from runtime.actors import Actor

# The picker of a larger catalogue offers its first names. Any other name can still be typed.
MAX_NAMES = 2000


def roles(actor: Actor) -> list[str]:
    held = held_roles() if actor.may("view", Agent) else set()
    return sorted(held | (roles_in_rules() if actor.may("view", Rule) else set()))


def groups(actor: Actor) -> list[str]:
    """Those who may see rules see the groups on a rule's form too."""
    names = Group.objects.order_by("name").values_list("name", flat=True)
    return list(names) if actor.may("view", Rule) else []


def patterns(actor: Actor) -> list[str]:
    """A pattern for each first word of the capabilities' names, and then the names."""
    names = list(actor.restrict(Capability.objects.all()).values_list("name", flat=True))
    prefixes = {f"{name.partition('.')[0]}.*" for name in names if "." in name}
    return [*sorted(prefixes), *names][:MAX_NAMES]


def reads(actor: Actor, connector: str | None) -> list[str]:
    """The reads, with those of this connector first."""
    shown = actor.restrict(Capability.objects.filter(effect="read")).values_list("name", flat=True)
    own, others = shown.filter(connector__name=connector), shown.exclude(connector__name=connector)
    return [*own[:MAX_NAMES], *others[:MAX_NAMES]][:MAX_NAMES]
