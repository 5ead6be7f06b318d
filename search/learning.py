"""Learning from the call log which capabilities served the intents that agents asked about."""

from datetime import datetime, timedelta
from typing import Any

from acl.callers import Caller
from registry.validation_errors import truncate
from runtime.orm_threads import execute
from search.models import Experience, RoutedIntent

# How long after an intent a call in its trace counts as a call for that intent.
FOLLOW_UP_WINDOW = "1 hour"
# How long an intent is kept before any call for it has ended, and after one has.
UNUSED_LIFETIME, LIFETIME = timedelta(days=2), timedelta(days=30)
MAX_QUOTE = 160

# A call serves the trace's latest intent that offered its capability, or else the latest intent.
# Labelled data is not quoted, since a lesson goes to other sessions and adds no label.
_FOLLOW_UP_CALLS = f"""
    SELECT DISTINCT ON (call.id)
        routed.id, routed.agent_id, call.tool_name, call.error_code,
        CASE WHEN call.data_labels IS NULL THEN call.output_summary ELSE '' END
    FROM audit_callrecord call
    JOIN search_routedintent routed ON routed.trace_id = call.trace_id
        AND routed.created_at
            BETWEEN call.timestamp - interval '{FOLLOW_UP_WINDOW}' AND call.timestamp
    JOIN acl_agent agent ON agent.id = routed.agent_id AND agent.name = call.agent_name
    WHERE call.id > %s AND call.id <= %s AND call.connector <> ''
        AND call.door NOT IN ('confirm', 'context')
        AND call.status IN ('ok', 'error', 'unknown') AND call.error_code IN (
            '', 'VALIDATION_ERROR', 'UNSAFE_ARGUMENT',
            'UPSTREAM_ERROR', 'TIMEOUT', 'OUTCOME_UNKNOWN'
        )
        AND routed.audience = jsonb_build_array(
            call.narrowing->'tenant', call.narrowing->'user',
            call.narrowing->'resource_hint', call.narrowing#>'{{chain,resource_hint}}'
        ) || coalesce(call.narrowing#>'{{sign_in,groups}}', '[]')
    ORDER BY call.id, routed.candidates ? call.tool_name DESC, routed.id DESC
"""


def audience_of(caller: Caller) -> list[Any]:
    """A lesson quotes an upstream, so only callers with these restrictions and groups see it."""
    restrictions = caller.restrictions
    chain_hint = restrictions.chain.resource_hint if restrictions.chain else None
    hints = restrictions.resource_hint, chain_hint
    return [restrictions.tenant, restrictions.user, *hints, *caller.groups]


def learn(after_id: int, last_id: int, now: datetime) -> None:
    if not RoutedIntent.objects.exists():
        return
    calls = execute(_FOLLOW_UP_CALLS, [after_id, last_id])
    intent_ids = {intent_id for intent_id, *_ in calls}
    known = {
        (e.routed_intent_id, e.capability): e
        for e in Experience.objects.filter(routed_intent__in=intent_ids)
    }
    for intent_id, agent, name, error_code, summary in calls:
        new = Experience(routed_intent_id=intent_id, agent_id=agent, capability=name)
        experience = known.setdefault((intent_id, name), new)
        if error_code:
            experience.cause = f"{error_code} {_quoted(summary)}".strip()
        else:
            experience.worked = True
    stored = [experience for experience in known.values() if experience.pk]
    Experience.objects.bulk_create([e for e in known.values() if not e.pk], batch_size=1000)
    Experience.objects.bulk_update(stored, ["worked", "cause"], batch_size=1000)
    RoutedIntent.objects.filter(pk__in=intent_ids).update(expires_at=now + LIFETIME)


def _quoted(summary: str) -> str:
    """Quote an upstream's text on one line, so that it cannot escape from its quotes."""
    printable = "".join(c if c.isprintable() else " " for c in summary.replace('"', "'"))
    line = " ".join(printable.replace("\\", "").split())
    return line and f'"{truncate(line, MAX_QUOTE)}"'
