"""From an intent to the capabilities that could serve it. Nothing is run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import Any

import msgspec

from acl.decision import may_need_approval
from audit import echo_masking
from audit.masking import Masker, mask_text
from audit.writer import commit_event, event
from gateway.checks import labels, sequence
from gateway.checks.visibility import in_session, visible_tools
from gateway.invocation import Invocation
from gateway.remote_agents.instances import InstancePool
from gateway.remote_agents.routes import RoutedTool, target_of
from registry.catalogue import Tool
from runtime import offload
from runtime.orm_threads import run_orm
from search import health, learning, ranking, recall, vectors
from search.models import RoutedIntent
from search.queries import Query

# Only this many of the best matches are checked against the payload, and fewer if it is large.
MAX_CHECKED = 500
MAX_CHECKED_BYTES = 8 * 1024 * 1024

_BY_FIELD_NAME = Masker(None, None, fields_only=False)


@dataclass(frozen=True)
class Candidate:
    tool: Tool
    needs_approval: bool
    dropped: list[str]
    lessons: list[str]


async def match_intent(call: Invocation, intent: str, limit: int) -> list[Candidate]:
    """Best first. `call` names no capability; its audit event is committed when this returns."""
    snapshot, caller, payload = call.snapshot, call.caller, call.request.arguments
    call.labels = await labels.of_caller(snapshot, caller, call.session_id)
    agent, size = caller.agent.id, call.request.size
    masked = await offload.in_thread_if_large(agent, size, _masked, intent, payload)
    query = await Query.of(masked)
    history = await run_orm(lambda: recall.load_history(caller, query.model))
    recalled = await offload.in_thread(agent, recall.recall, history, query)
    listing_caller = in_session(caller, call.session_id)
    tools = await offload.in_thread(agent, visible_tools, snapshot, listing_caller)
    matches = await ranking.ranked(snapshot.catalogue, tools, query, recalled.boosts)
    best = islice(matches, min(MAX_CHECKED, max(limit, MAX_CHECKED_BYTES // max(size, 1))))
    fitting = _fitting(call, await _available(best), recalled)
    fits = await offload.in_thread(agent, lambda: list(islice(fitting, limit)))
    await _record_intent(call, query, fits)
    return fits


def _masked(intent: str, payload: Any) -> str:
    masked_payload = _BY_FIELD_NAME.arguments(payload)
    return echo_masking.mask_echoed_values(mask_text(intent), payload, masked_payload)


async def _available(matches: Iterator[Tool]) -> list[Tool]:
    """An agent's capability also needs a live instance that serves it."""
    pool_of = cache(InstancePool)

    async def is_served(tool: Tool) -> bool:
        if not (isinstance(tool, RoutedTool) and tool.binding):
            return True
        return bool(await pool_of(target_of(tool)).serving(tool.name, tool.binding, refresh=False))

    return [tool for tool in matches if health.is_available(tool) and await is_served(tool)]


def _fitting(call: Invocation, tools: list[Tool], recalled: recall.Recalled) -> Iterator[Candidate]:
    """The pipeline's own checks decide. With no payload, only those that need no arguments do."""
    payload = call.request.arguments
    for tool in tools:
        offload.raise_if_cancelled()
        candidate = replace(call, request=msgspec.structs.replace(call.request, name=tool.name))
        checks = sequence.run(candidate, name_only=payload is None)
        dropped = checks.dropped or []
        if checks.failure or (payload and len(dropped) >= len(payload)):
            continue
        needs_approval = bool(checks.requirements)
        if payload is None:
            rules = call.snapshot.policy.rule_index
            needs_approval = may_need_approval(
                rules, call.caller, call.session_id, tool, call.labels
            )
        lessons = recalled.lessons.get(tool.name, [])
        if checks.matches.controls:  # The upstream's words would leave with no label or redaction.
            lessons = [lesson.partition(' "')[0] for lesson in lessons]
        yield Candidate(tool, needs_approval, dropped, lessons)


async def _record_intent(call: Invocation, query: Query, fits: list[Candidate]) -> None:
    caller, names = call.caller, [fit.tool.name for fit in fits]
    now = datetime.fromtimestamp(call.started, UTC)
    asked = RoutedIntent(
        agent_id=caller.agent.id,
        audience=learning.audience_of(caller),
        trace_id=call.trace_id,
        intent=query.text,
        embedder=query.model,
        vector=b"" if query.vector is None else vectors.packed(query.vector),
        candidates=names,
        created_at=now,
        expires_at=now + learning.UNUSED_LIFETIME,
    )
    details = {"key_id": caller.key_id, "user_id": call.user_id, "session_id": call.session_id}
    await commit_event(
        event(caller.agent.name, "call.route", call.trace_id, candidates=names, **details)
    )
    await run_orm(asked.save)
