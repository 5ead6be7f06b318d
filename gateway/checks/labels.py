"""Session labels: the words that record what kinds of data a session has been given.

Each process caches them. Every change raises a counter, which is read together with the
configuration's generation, so a call sees each label that was committed before it arrived. Adding
a label makes only the cached sessions of that agent stale.
"""

from collections import defaultdict
from datetime import timedelta
from functools import lru_cache
from hashlib import sha256
from time import monotonic
from typing import NamedTuple

from django.db.models import QuerySet
from django.db.models.functions import Now

from acl.callers import Caller, Delegation, Owner
from audit import writer as audit
from audit.models import Event
from gateway import snapshot
from gateway.invocation import Labels, Origin
from gateway.models import SessionLabel
from gateway.snapshot import Snapshot
from runtime import jsontext, postgres, resources
from runtime.batching import batched

# A session's last call is recorded up to two minutes late, so that most calls write nothing.
LIFETIME = timedelta(days=7, minutes=2)
MAX_CACHED = 50_000
_CACHE_S = 60
# The cache is not used if the counter is older than this, since a person may have cleared labels.
_COUNTER_S = 1

ALL_AGENTS = "all"
# Whatever changes labels runs this first, with the ids of the agents as text, or `ALL_AGENTS`.
# Its lock also makes those changes take turns.
COUNT_CHANGE = """
    INSERT INTO gateway_labelchanges AS changes (id, count, by_agent)
    SELECT 1, 1, jsonb_object_agg(agent, 1) FROM unnest(%s::text[]) agent
    ON CONFLICT (id) DO UPDATE SET count = changes.count + 1, by_agent = changes.by_agent || (
        SELECT jsonb_object_agg(agent, changes.count + 1)
        FROM jsonb_object_keys(excluded.by_agent) agent
    ) RETURNING count
"""
_LIVE = f"""
    FROM gateway_sessionlabel WHERE session_key = ANY(%s::text[])
        AND last_call_at > now() - interval '{LIFETIME.total_seconds()} s'
"""
_READ = f"""
    WITH touched AS (
        UPDATE gateway_sessionlabel SET last_call_at = now() WHERE id = ANY(ARRAY(
            SELECT id {_LIVE} AND last_call_at < now() - interval '{_CACHE_S} s'
            FOR UPDATE SKIP LOCKED
        ))
    )
    SELECT session_key, label, call_id, capability {_LIVE}
"""
_ADD = f"""
    WITH counted AS ({COUNT_CHANGE}), audited AS ({postgres.insert_sql(Event)})
    INSERT INTO gateway_sessionlabel (
        session_key, agent_id, tenant, "user", session_id, label, call_id, capability,
        created_at, last_call_at
    )
    SELECT session_key, agent_id, tenant, "user", session_id, label, call_id, capability,
        now(), now()
    FROM counted, json_populate_recordset(NULL::gateway_sessionlabel, %s)
    ON CONFLICT (session_key, label) DO UPDATE SET
        call_id = excluded.call_id, capability = excluded.capability,
        created_at = now(), last_call_at = now()
"""


class Session(NamedTuple):
    owner: Owner
    id: str

    @property
    @lru_cache(maxsize=4096)  # noqa: B019
    def key(self) -> str:
        return sha256(jsontext.dumps(self)).hexdigest()


def sessions_of(caller: Caller, named: str) -> list[Session]:
    """The sessions that hold the labels of a caller who names this session.

    A person's client has one, whatever it names. A nested agent shares that of its chain's first
    caller. Its own default session is left out, since unrelated chains would meet there.
    """
    if isinstance(caller.delegation, Delegation):
        named = caller.delegation.session_id
    session_id = caller.default_session or caller.restrictions.session_id or named
    own, chain = Session(caller.owner, session_id), caller.restrictions.chain
    if not (chain and chain.root_agent) or chain.root_agent == own.owner.agent_id:
        return [own]
    root = Session(own.owner._replace(agent_id=chain.root_agent), session_id)
    return [root, own] if session_id else [root]


async def of_caller(config: Snapshot, caller: Caller, named: str) -> Labels:
    """The labels that a call sees. Along a chain, each session gets those that the other has."""
    if not config.policy.rule_index.uses_labels:
        return {}
    first, *others = sessions = sessions_of(caller, named)
    labels = await of_session(first)
    for other in others:
        labels = {**await of_session(other), **labels}
        await add(caller, sessions, labels)
    return labels


async def of_session(session: Session) -> Labels:
    """It counts as a call in that session, so it keeps the labels from lapsing."""
    cache, counter, now = resources.get(_Cache), snapshot.label_changes(), monotonic()
    if len(cache.sessions) >= MAX_CACHED:
        cache.sessions.clear()
    version = counter.by_agent.get(ALL_AGENTS), counter.by_agent.get(str(session.owner.agent_id))
    labels, read_version, read_at = cache.sessions.get(session, ({}, None, 0))
    if read_version != version or now - read_at > _CACHE_S or now - counter.read_at > _COUNTER_S:
        labels = await _read(session.key)
        cache.sessions[session] = labels, version, now
    return labels


async def read_again(session: Session) -> Labels:
    """It includes what other processes have added since this call arrived."""
    return await _read(session.key)


async def add(caller: Caller, sessions: list[Session], labels: Labels) -> None:
    """When this returns, the labels are committed. Raises `BackendUnavailable`."""
    for session in sessions:
        present = await of_session(session)
        if new := {label: origin for label, origin in labels.items() if label not in present}:
            await _add(_Addition(caller.agent.name, session, new))
            resources.get(_Cache).sessions.pop(session, None)


def live() -> QuerySet[SessionLabel]:
    """The labels that have not lapsed. Reading them does not keep them from lapsing."""
    return SessionLabel.objects.filter(last_call_at__gt=Now() - LIFETIME)


def delete_lapsed() -> None:
    SessionLabel.objects.filter(last_call_at__lt=Now() - LIFETIME).delete()


class _Cache:
    def __init__(self) -> None:
        # Each session's labels, the changes known before they were read, and the monotonic time.
        self.sessions: dict[Session, tuple[Labels, object, float]] = {}


class _Addition(NamedTuple):
    actor: str
    session: Session
    labels: Labels


@batched
async def _read(keys: list[str]) -> list[Labels]:
    found: dict[str, dict[str, Origin]] = defaultdict(dict)
    for key, label, *origin in await postgres.connection("labels").rows(_READ, keys, keys):
        found[key][label] = Origin(*origin)
    return [found[key] for key in keys]


@batched
async def _add(additions: list[_Addition]) -> list[None]:
    rows, events = {}, {}
    for actor, session, labels in additions:
        key, columns = session.key, {**session.owner.columns(), "session_id": session.id}
        for label, origin in labels.items():
            facts = {**columns, "label": label, **origin._asdict()}
            rows[key, label] = {"session_key": key, **facts}
            events[key, label] = audit.event(actor, "label.add", key, **facts)
    batches = (postgres.json_batch(list(one.values())) for one in (events, rows))
    agents = [str(addition.session.owner.agent_id) for addition in additions]
    await postgres.connection("new labels").rows(_ADD, agents, *batches)
    return [None] * len(additions)
