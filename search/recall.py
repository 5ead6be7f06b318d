"""Turning an agent's past intents into score boosts and lessons for a new intent."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from acl.callers import Caller
from runtime import postgres
from runtime.orm_threads import execute
from search import tokenization, vectors
from search.learning import audience_of
from search.queries import Query

MAX_HISTORY = 1000
# How similar a past intent must be to change a score, and for its lesson to be shown.
MIN_SIMILARITY_TO_BOOST, MIN_SIMILARITY_FOR_LESSON = 0.3, 0.5
# What the same intent adds to a capability that worked for it, or takes from one that did not.
SUCCESS_BOOST, FAILURE_BOOST = 0.6, -0.1
# Each further experience of a capability counts for this share of the one before.
DECAY = 0.5
MAX_LESSONS = 2

_LATEST = f"""
    SELECT routed.id, intent, CASE embedder WHEN %s THEN vector ELSE '' END, capability, worked,
        CASE audience WHEN %s::jsonb THEN cause ELSE '' END
    FROM search_experience experience
    JOIN search_routedintent routed ON routed.id = routed_intent_id
    WHERE experience.agent_id = %s AND audience->>0 IS NOT DISTINCT FROM %s AND expires_at > now()
    ORDER BY routed_intent_id DESC LIMIT {MAX_HISTORY}
"""


class PastExperience(NamedTuple):
    intent_id: int
    intent: str
    vector: bytes
    capability: str
    worked: bool
    cause: str


@dataclass(frozen=True)
class Recalled:
    boosts: dict[str, float] = field(default_factory=dict)
    lessons: dict[str, list[str]] = field(default_factory=dict)


def load_history(caller: Caller, model: str) -> list[PastExperience]:
    """The agent's experiences in this tenant, newest first. Other users' causes are blank."""
    audience, tenant = postgres.json_batch(audience_of(caller)), caller.restrictions.tenant
    rows = execute(_LATEST, [model, audience, caller.agent.id, tenant])
    return [PastExperience(*row) for row in rows]


def recall(history: list[PastExperience], query: Query) -> Recalled:
    found, counted = Recalled(), Counter[str]()
    # Where several capabilities served one intent, they share the credit.
    successes = Counter(experience.intent_id for experience in history if experience.worked)
    scored = list(zip(_similarities(history, query), history, strict=True))
    for similarity, experience in sorted(scored, key=lambda pair: -pair[0]):
        if similarity <= MIN_SIMILARITY_TO_BOOST:
            break
        name = experience.capability
        boost = (
            SUCCESS_BOOST / successes[experience.intent_id] if experience.worked else FAILURE_BOOST
        )
        closeness = (similarity - MIN_SIMILARITY_TO_BOOST) / (1 - MIN_SIMILARITY_TO_BOOST)
        found.boosts[name] = found.boosts.get(name, 0) + boost * closeness * DECAY ** counted[name]
        counted[name] += 1
    for similarity, experience in scored:
        if experience.cause and similarity >= MIN_SIMILARITY_FOR_LESSON:
            lessons = found.lessons.setdefault(experience.capability, [])
            ending = "failed at first" if experience.worked else "failed"
            lesson = f"{ending} on a similar request: {experience.cause}"
            if len(lessons) < MAX_LESSONS and lesson not in lessons:
                lessons.append(lesson)
    return found


def _similarities(history: list[PastExperience], query: Query) -> list[float]:
    """Each past intent's similarity to the query: the higher of word overlap and cosine."""
    asked = _terms(query.text)
    overlaps = [_overlap(asked, _terms(experience.intent)) for experience in history]
    if query.vector is None:
        return overlaps
    rows = vectors.unpacked([experience.vector for experience in history], len(query.vector))
    return list(map(max, overlaps, vectors.similarities(rows, query.vector).tolist()))


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return 2 * len(one & other) / max(1, len(one) + len(other))


@lru_cache(maxsize=4 * MAX_HISTORY)
def _terms(text: str) -> frozenset[str]:
    return frozenset(tokenization.terms(text))
