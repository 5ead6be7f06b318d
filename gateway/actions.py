"""Actions that need the running gateway: changes of configuration, and trial calls.

Each change runs an action of `registry.actions`, and is refused where a manifest would be. It
returns the warnings that a manifest would get, and one for each capability whose waiting calls will
no longer be sent.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection
from django.utils import translation

from accounts.actors import PersonActor
from acl import decision
from acl.callers import Caller
from acl.models import Agent
from gateway import pipeline
from gateway.calls.waiting import reporting_stopped_calls
from gateway.invocation import TRIAL, TRIAL_KEY_PREFIX, Request
from gateway.models import Call
from gateway.outcomes import Outcome
from gateway.snapshot import Snapshot
from gateway.validation import references
from gateway.validation.warnings import find_warnings, unusable_reads
from registry import actions
from registry.actions import Change, Kind
from registry.models import Capability, ConfigObject, Connector
from registry.specs import Entry
from runtime import background
from runtime.actors import Actor, Forbidden


def collect_warnings(actor: Actor) -> AbstractContextManager[list[str]]:
    """A configuration transaction that warns only of the calls that the actor may see."""
    return reporting_stopped_calls(actor.restrict(Call.objects.all()))


def save_entry(
    model: type[Kind],
    entry: Mapping[str, Any],
    *,
    actor: Actor,
    version: int | None,
    store_secrets: Callable[[Kind], None] | None = None,
) -> tuple[Change[Kind], list[str]]:
    """`store_secrets` runs in the same transaction, before the warnings are found."""
    with collect_warnings(actor) as warnings:
        change = actions.save_entry(model, entry, actor=actor, manifest=None, version=version)
        if store_secrets:
            store_secrets(change.target)
        warnings += _validate(model, [change.target.spec()], actor)
    return change, warnings


def save_entries(
    model: type[Kind], specs: Sequence[Entry], *, actor: Actor, versions: Mapping[str, int]
) -> tuple[list[Change[Kind]], list[str]]:
    with collect_warnings(actor) as warnings:
        changes = actions.save_entries(model, specs, actor=actor, manifest=None, versions=versions)
        warnings += _validate(model, specs, actor)
    return changes, warnings


def roll_back(
    target: Kind, to_version: int, *, actor: Actor, version: int | None
) -> tuple[Change[Kind], list[str]]:
    with collect_warnings(actor) as warnings:
        change = actions.roll_back(target, to_version, actor=actor, version=version)
        warnings += _validate(type(target), [change.target.spec()], actor)
    return change, warnings


def switch(
    targets: Sequence[ConfigObject], *, on: bool, actor: Actor, version: int | None = None
) -> list[str]:
    """The targets are of one kind. `version` is for a single target."""
    with collect_warnings(actor) as warnings:
        for target in targets:
            actions.switch(target, on=on, actor=actor, version=version)
        if targets and isinstance(targets[0], Capability | Connector):
            warnings += unusable_reads({target.name for target in targets}, actor)
    return warnings


def remove(
    targets: Sequence[ConfigObject], *, actor: Actor, version: int | None = None
) -> list[str]:
    """The targets are of one kind. `version` is for a single target."""
    with collect_warnings(actor) as warnings:
        for target in targets:
            actions.remove(target, actor=actor, version=version)
        if targets:
            references.check(type(targets[0]), references.Draft(dropped=targets), actor)
    return warnings


def _validate(model: type[ConfigObject], specs: Sequence[Entry], actor: Actor) -> list[str]:
    """Check specs that were just saved, and return their warnings. An error undoes the change."""
    references.check(model, references.Draft({spec.name: spec for spec in specs}), actor)
    return find_warnings(list(specs), actor)


def trial_agents(config: Snapshot, capability: Capability, *, actor: Actor) -> list[str]:
    """The agents as which the actor may try a capability, with those that may call it first.

    The others are included only for someone who may see agents.
    """
    actor.require_on("try", capability.connector)
    name, rules = capability.name, config.policy.rule_index
    tool = config.catalogue.tools.get(name)
    allowed = {
        agent.name: decision.authorize_name(
            rules, Caller(agent, ""), agent.roles_in(""), name, tool
        ).allowed
        for agent in config.policy.agents.values()
        if agent.spec.enabled
    }
    offered = (agent for agent in allowed if allowed[agent] or actor.may("view", Agent))
    return sorted(offered, key=lambda agent: (not allowed[agent], agent))


def try_capability(
    config: Snapshot,
    capability: Capability,
    arguments: dict[str, Any],
    *,
    agent: str,
    attempt: str,
    actor: PersonActor,
) -> Outcome:
    """Call a capability as an agent. A write is sent only once for each `attempt`."""
    if agent not in trial_agents(config, capability, actor=actor):
        raise Forbidden
    trial_id = f"{TRIAL_KEY_PREFIX}{actor.user.pk}:{attempt}"
    request = Request(
        TRIAL,
        capability.name,
        arguments,
        message_id=trial_id,
        # The agent never gets this data, so its default session must not get the labels.
        session_id=trial_id if config.policy.rule_index.uses_labels else None,
        # This puts the person's name in the log, and keeps them from approving their own call.
        user_hint=actor.name,
    )
    caller = Caller(config.policy.agents[agent], TRIAL_KEY_PREFIX + actor.name)
    connection.close()  # No connection is held while the upstream answers.
    with translation.override(None):  # The outcome is stored, so it is in English.
        return _send(config, caller, request)


@async_to_sync
async def _send(config: Snapshot, caller: Caller, request: Request) -> Outcome:
    # Django cancels a view when the browser leaves, and that must not interrupt a write.
    task = background.spawn(pipeline.handle(config, caller, request))
    outcome: Outcome = await asyncio.shield(task)
    return outcome
