"""Embedding capabilities and past intents in the worker."""

import asyncio
import uuid
from datetime import timedelta
from itertools import islice

import numpy as np
from django.db.models import Max, Q
from django.db.models.functions import Now

from gateway import snapshot
from registry.catalogue import Tool
from runtime.orm_threads import run_orm
from search import encoder, operations, vectors
from search.documents import PASSAGE_WEIGHTS, Document
from search.models import Embedder, Embedding, RoutedIntent, model_name
from search.vectors import Floats

BATCH = 24
BATCH_TIMEOUT_S = 15
# A lease lets only one worker embed at a time.
LEASE = timedelta(seconds=BATCH_TIMEOUT_S + 5)


class Backlog:
    """The capabilities and past intents that have no vector from the current model."""

    def __init__(self) -> None:
        self._name, self._holder = model_name(), uuid.uuid4().hex
        self._model = ""
        self._digests: dict[Tool, str] = {}
        self._missing: dict[str, Tool] = {}
        self._generation = -1
        # The intents up to this id need no new vector.
        self._last_intent_id = 0

    async def embed_batch(self) -> bool:
        """Returns whether there may be more to do at once."""
        if (model := await encoder.current_model()) is None:
            return False
        if model != self._model:
            self._model, self._generation, self._last_intent_id = model, -1, 0
        config = await snapshot.current()
        if config.generation != self._generation:
            tools = config.catalogue.tools.values()
            self._digests = await asyncio.to_thread(
                lambda: {tool: self._digests.get(tool) or Document(tool).digest() for tool in tools}
            )
            self._missing = await run_orm(self._prune_and_find_missing)
            self._generation = config.generation
        return await (self._embed_tools() if self._missing else self._embed_intents())

    async def _embed_tools(self) -> bool:
        batch = dict(islice(self._missing.items(), BATCH))
        texts = await asyncio.to_thread(
            lambda: [text for tool in batch.values() for text in Document(tool).passages()]
        )
        if (found := await self._embed(texts)) is None:
            return False
        by_tool = found.reshape(len(batch), len(PASSAGE_WEIGHTS), -1)
        summed = vectors.unit(np.average(by_tool, axis=1, weights=PASSAGE_WEIGHTS))
        rows = [
            Embedding(embedder=self._model, digest=digest, vector=vectors.packed(vector))
            for digest, vector in zip(batch, summed, strict=True)
        ]
        await run_orm(lambda: Embedding.objects.bulk_create(rows, ignore_conflicts=True))
        for digest in batch:
            del self._missing[digest]
        return True

    async def _embed_intents(self) -> bool:
        """What routing has learned is then kept when the model changes."""
        if not (intents := await run_orm(self._next_intents)):
            return False
        if (found := await self._embed([operations.with_verb(i.intent) for i in intents])) is None:
            return False
        for intent, vector in zip(intents, found, strict=True):
            intent.embedder, intent.vector = self._model, vectors.packed(vector)
        await run_orm(lambda: RoutedIntent.objects.bulk_update(intents, ["embedder", "vector"]))
        self._last_intent_id = intents[-1].pk
        return True

    def _next_intents(self) -> list[RoutedIntent]:
        newest = RoutedIntent.objects.aggregate(id=Max("pk", default=0))["id"]
        unseen = RoutedIntent.objects.filter(pk__gt=self._last_intent_id).order_by("pk")
        if not (intents := list(unseen.exclude(embedder=self._model).only("intent")[:BATCH])):
            self._last_intent_id = newest
        return intents

    async def _embed(self, texts: list[str]) -> Floats | None:
        """A vector for each text, or None if this worker cannot make them now."""
        if not await run_orm(self._take_lease):
            self._generation = -1  # The next round looks at what the other worker has stored.
            return None
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        embedded = await encoder.embed(list(row_of), BATCH_TIMEOUT_S)
        if embedded is None or embedded.model != self._model:
            await run_orm(self._release_lease)  # Another worker may have a model that works.
            return None
        return embedded.vectors[[row_of[text] for text in texts]]

    def _take_lease(self) -> bool:
        is_free = Q(holder=self._holder) | Q(held_until=None) | Q(held_until__lt=Now())
        embedder = Embedder.objects.filter(is_free, pk=self._name)
        return bool(embedder.update(holder=self._holder, held_until=Now() + LEASE))

    def _release_lease(self) -> None:
        Embedder.objects.filter(holder=self._holder).update(held_until=None)

    def _prune_and_find_missing(self) -> dict[str, Tool]:
        """Delete the vectors of texts that are gone, and return the tools that have none."""
        wanted = {digest: tool for tool, digest in self._digests.items()}
        stored = list(Embedding.objects.values_list("embedder", "digest"))
        if gone := {digest for _, digest in stored} - wanted.keys():
            Embedding.objects.filter(digest__in=gone).delete()
        done = {digest for name, digest in stored if name == self._model}
        return {digest: tool for digest, tool in wanted.items() if digest not in done}
