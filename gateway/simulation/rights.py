"""The rights that explain, replay and the leak check need, in the console and the API alike."""

from django.db.models import Model

from acl.models import Agent, Rule
from audit.models import CallRecord
from registry.models import Capability
from runtime.actors import Actor, Forbidden


def require_overview(actor: Actor, *more: type[Model]) -> None:
    """They show every team's agents, rules and capabilities.

    Add `CallRecord` for past calls, and for a person's groups, which the call log also shows.
    """
    if not may_see_overview(actor, *more):
        raise Forbidden


def may_see_overview(actor: Actor, *more: type[Model]) -> bool:
    models: list[type[Model]] = [Agent, Rule, Capability, *more]
    return all(actor.may("view", model) for model in models)


def labels_to_assume(actor: Actor, given: list[str]) -> list[str] | None:
    """None stands for the session's real labels, which only a reader of the call log may see."""
    return None if not given and actor.may("view", CallRecord) else given
