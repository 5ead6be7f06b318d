"""Background jobs for search: embedding the catalogue, and learning from the call log."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module

from django.conf import settings
from django.utils import timezone

from audit import cursors
from runtime.background import Job, orm_job
from runtime.orm_threads import run_orm
from search import health_updates, learning
from search.models import NO_MODEL, Embedder, RoutedIntent, model_name

CONSUMER = "search"
IDS_PER_ROUND = 50_000
EXPIRED_PER_ROUND = 1000


def jobs() -> list[Job]:
    has_model = settings.REACH_SEARCH_MODEL != NO_MODEL
    return [orm_job(_read_call_log), *([Job(_LazyEmbedding())] if has_model else [])]


class _LazyEmbedding:
    """Until someone searches, nothing is imported, downloaded or embedded."""

    def __init__(self) -> None:
        self._embed_batch: Callable[[], Awaitable[bool]] | None = None

    async def __call__(self) -> bool:
        if self._embed_batch is None:
            if not await run_orm(Embedder.objects.filter(pk=model_name()).exists):
                return False
            embedding = await asyncio.to_thread(import_module, "search.embedding")
            self._embed_batch = embedding.Backlog().embed_batch
        return await self._embed_batch()


def _read_call_log() -> bool:
    expired = RoutedIntent.objects.filter(expires_at__lt=timezone.now())
    ids = list(expired.values_list("pk", flat=True)[:EXPIRED_PER_ROUND])
    RoutedIntent.objects.filter(pk__in=ids).only("pk").delete()
    return cursors.consume(CONSUMER, "calls", _learn_from_calls, IDS_PER_ROUND)


def _learn_from_calls(after_id: int, last_id: int) -> None:
    now = timezone.now()
    health_updates.update(after_id, last_id, now)
    learning.learn(after_id, last_id, now)
