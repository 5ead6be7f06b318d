"""Actions that need the running gateway: changes that may stop waiting calls, and trial calls.

Each change runs an action of `registry.actions`, and returns a warning for each capability whose
waiting calls will no longer be sent.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection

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
from registry import actions
from registry.actions import Change, Kind
from registry.models import Capability, ConfigObject
from runtime import background
from runtime.actors import Actor, Forbidden


def collect_warnings(actor: Actor) -> AbstractContextManager[list[str]]:
    """A configuration transaction that warns only of the calls that the actor may see."""
    return reporting_stopped_calls(actor.restrict(Call.objects.all()))


def save_entry(
    model: type[Kind], entry: Mapping[str, Any], *, actor: Actor, version: int | None
) -> tuple[Change[Kind], list[str]]:
    with collect_warnings(actor) as warnings:
        change = actions.save_entry(model, entry, actor=actor, manifest=None, version=version)
    return change, warnings


def roll_back(
    target: Kind, to_version: int, *, actor: Actor, version: int | None
) -> tuple[Change[Kind], list[str]]:
    with collect_warnings(actor) as warnings:
        change = actions.roll_back(target, to_version, actor=actor, version=version)
    return change, warnings


def switch(targets: Sequence[ConfigObject], *, on: bool, actor: Actor) -> list[str]:
    with collect_warnings(actor) as warnings:
        for target in targets:
            actions.switch(target, on=on, actor=actor)
    return warnings


def remove(targets: Sequence[ConfigObject], *, actor: Actor) -> list[str]:
    with collect_warnings(actor) as warnings:
        for target in targets:
            actions.remove(target, actor=actor)
    return warnings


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
    return _send(config, caller, request)


@async_to_sync
async def _send(config: Snapshot, caller: Caller, request: Request) -> Outcome:
    # Django cancels a view when the browser leaves, and that must not interrupt a write.
    task = background.spawn(pipeline.handle(config, caller, request))
    outcome: Outcome = await asyncio.shield(task)
    return outcome
