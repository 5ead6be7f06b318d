"""Checking a waiting call again: by the worker before it sends it, and to warn people earlier."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from acl.callers import Caller
from acl.sign_in import callers as sign_in
from gateway import outcomes, snapshot
from gateway.calls import store
from gateway.invocation import TRIAL, TRIAL_KEY_PREFIX, Invocation
from gateway.models import Call, State
from gateway.outcomes import Code, Outcome
from gateway.snapshot import Snapshot
from registry.actions import config_transaction
from registry.models import Capability, Connector
from runtime.orm_threads import run_orm


async def current_caller(config: Snapshot, stored: Call) -> Caller | None:
    """Who made the call, with today's groups. None if their access has ended since."""
    if stored.interface == TRIAL:
        return await run_orm(partial(_current_caller_blocking, config, stored))
    caller = _with_working_key(config, stored)
    return caller and await sign_in.confirm(config.policy, caller)


def _current_caller_blocking(
    config: Snapshot, stored: Call, confirm: sign_in.Confirm = sign_in.confirm_blocking
) -> Caller | None:
    if stored.interface == TRIAL:
        agent = store.enabled_agent(config, stored)
        return store.caller_of(agent, stored) if agent and _may_still_try(stored) else None
    caller = _with_working_key(config, stored)
    return caller and confirm(config.policy, caller)


def _with_working_key(config: Snapshot, stored: Call) -> Caller | None:
    agent = store.enabled_agent(config, stored)
    caller = agent and store.caller_of(agent, stored)
    return caller if caller and config.policy.is_unrevoked(caller) else None


def _may_still_try(trial: Call) -> bool:
    name = trial.record["key_id"].removeprefix(TRIAL_KEY_PREFIX)
    if (user := User.objects.filter(username=name).first()) is None:
        return False
    actor, connector = PersonActor(user), Connector.objects.filter(name=trial.connector)
    return actor.may("try", Connector) or actor.restrict(connector, "try").exists()


def refusal_of(call: Invocation, stored: Call) -> Outcome | None:
    """Why a resumed call must not be sent, if anything has changed since it was accepted."""
    checks, tool = call.checks, call.checks.named
    if not (tool and tool.enabled and tool.terms == stored.terms):
        return outcomes.superseded()
    if checks.failure:
        return outcomes.no_longer_allowed()
    if stored.requirements is None:  # It is from a release that had no rules for approval.
        was_held = stored.state == State.AWAITING_APPROVAL or stored.decided_at is not None
        unmet = [one for one in checks.requirements if one.rule or not was_held]
    else:
        approved = stored.held_for()
        unmet = [one for one in checks.requirements if not any(map(one.is_met_by, approved))]
    return outcomes.needs_more_approval() if unmet else None


def obstacle(
    config: Snapshot, stored: Call, confirm: sign_in.Confirm = sign_in.confirm_blocking
) -> Code | None:
    """The error with which this call would end if a worker took it now, if any."""
    if (caller := _current_caller_blocking(config, stored, confirm)) is None:
        return Code.DENIED
    name = stored.capability
    if name not in config.catalogue.tools and Capability.objects.filter(name=name).exists():
        return None  # This process lacks its connector's plug-in, which a worker may have.
    refusal = refusal_of(store.resume(config, caller, stored), stored)
    return refusal.error.code if refusal and refusal.error else None


@contextmanager
def reporting_stopped_calls(among: QuerySet[Call]) -> Iterator[list[str]]:
    """Wraps a change of configuration. Afterwards the list warns of the calls that it stops."""
    warnings: list[str] = []
    waiting = among.filter(
        state__in=(State.AWAITING_APPROVAL, State.QUEUED), start_by__gt=timezone.now()
    ).order_by()
    with config_transaction():
        before = _load(None) if waiting.exists() else None
        yield warnings
        if before is None or (after := _load(before)).generation == before.generation:
            return
        confirm = sign_in.prefetch_sign_ins(list(waiting.values_list("user", flat=True).distinct()))
        stopped = Counter(
            (call.capability, call.state)
            for call in waiting.iterator()
            if obstacle(after, call, confirm) and not obstacle(before, call, confirm)
        )
    message = _(
        "%(name)s: after this change, its waiting calls will not be sent "
        "(open tickets: %(tickets)d, queued calls: %(queued)d)."
    )
    for name in sorted({name for name, _state in stopped}):
        tickets, queued = stopped[name, State.AWAITING_APPROVAL], stopped[name, State.QUEUED]
        warnings.append(message % {"name": name, "tickets": tickets, "queued": queued})


def _load(previous: Snapshot | None) -> Snapshot:
    # Loading audits each secret that it withholds. This copy sends nothing, so that is undone.
    with transaction.atomic():
        loaded = snapshot.load(previous)
        transaction.set_rollback(True)
    return loaded
