"""Checking a waiting call again: by the worker before it sends it, and to warn people earlier."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from acl.callers import CompiledAgent
from gateway import outcomes, snapshot
from gateway.calls import store
from gateway.invocation import TRIAL, TRIAL_KEY_PREFIX, Invocation
from gateway.models import Call, State
from gateway.outcomes import Code, Outcome
from gateway.snapshot import Snapshot
from registry.actions import config_transaction
from registry.models import Capability, Connector


def agent_of(config: Snapshot, stored: Call) -> CompiledAgent | None:
    """The call's agent, unless it was stopped, or its key or its person's right was withdrawn."""
    key_id = stored.record["key_id"]
    if stored.interface != TRIAL:
        return holder.agent if (holder := config.policy.by_key_id(key_id)) else None
    user = User.objects.filter(username=key_id.removeprefix(TRIAL_KEY_PREFIX)).first()
    if user is None:
        return None
    actor, connector = PersonActor(user), Connector.objects.filter(name=stored.connector)
    allowed = actor.may("try", Connector) or actor.restrict(connector, "try").exists()
    return store.enabled_agent(config, stored) if allowed else None


def refusal_of(call: Invocation, stored: Call) -> Outcome | None:
    """Why a resumed call must not be sent, if anything has changed since it was accepted."""
    checks, tool = call.checks, call.checks.named
    if not (tool and tool.enabled and tool.terms == stored.terms):
        return outcomes.superseded()
    if checks.failure:
        return outcomes.no_longer_allowed()
    never_approved = stored.state != State.AWAITING_APPROVAL and stored.decided_at is None
    return outcomes.superseded() if checks.approval and never_approved else None


def obstacle(config: Snapshot, stored: Call) -> Code | None:
    """The error with which this call would end if a worker took it now, if any."""
    if (agent := agent_of(config, stored)) is None:
        return Code.DENIED
    name = stored.capability
    if name not in config.catalogue.tools and Capability.objects.filter(name=name).exists():
        return None  # This process lacks its connector's plug-in, which a worker may have.
    refusal = refusal_of(store.resume(config, agent, stored), stored)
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
        stopped = Counter(
            (call.capability, call.state)
            for call in waiting.iterator()
            if obstacle(after, call) and not obstacle(before, call)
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
