"""Embedding texts. While the model is loading or failing, search uses keywords alone."""

import logging
import math
from time import monotonic

import aiohttp
import msgspec
import numpy as np
from django.conf import settings
from yarl import URL

from audit.masking import mask_text
from connectors.base import Answered, NotSent, PerhapsSent
from connectors.http import client, replies
from runtime import background, offload, postgres
from search.model_client import ModelClient
from search.models import NO_MODEL, is_endpoint, model_name
from search.vectors import Embedded, Floats, unit

QUERY_TIMEOUT_S = 2
# How long after a failure the model is asked again.
RETRY_S = 10

_REPORT = """
    INSERT INTO search_embedder (name, problem) VALUES (%s, %s)
    ON CONFLICT (name) DO UPDATE SET problem = excluded.problem
"""
_REGISTER = "INSERT INTO search_embedder (name) VALUES (%s) ON CONFLICT DO NOTHING"

log = logging.getLogger(__name__)


class _Encoder:
    def __init__(self) -> None:
        self._local = ModelClient(settings.REACH_SEARCH_MODEL)
        self._paused_until = -math.inf
        self._registered = False
        self._reported: str | None = None

    async def embed(self, texts: list[str], seconds: float = QUERY_TIMEOUT_S) -> Embedded | None:
        """None while no model is available. `seconds` is how long an endpoint may take."""
        name = settings.REACH_SEARCH_MODEL
        if name == NO_MODEL or monotonic() < self._paused_until:
            return None
        if not self._registered:
            await postgres.rows(_REGISTER, model_name())
            self._registered = True
        embedded: Embedded | None
        try:
            if is_endpoint(name):
                embedded = Embedded(model_name(), await _embed_at_endpoint(name, texts, seconds))
            else:
                agent = offload.current_agent.get()
                embedded = await offload.in_thread(agent, self._local.embed, texts)
        except Exception as error:
            self._paused_until = monotonic() + RETRY_S
            self._report(" ".join(str(error).split())[:300] or type(error).__name__)
            return None
        if embedded:
            self._report("")
        return embedded

    def _report(self, problem: str) -> None:
        if problem != self._reported:
            self._reported, name = problem, model_name()
            if problem:
                log.warning("Search is by keywords alone, since %s failed: %s", name, problem)
            background.spawn(postgres.rows(_REPORT, name, problem))


embed = _Encoder().embed


async def current_model() -> str | None:
    """The `model` that `embed` would give now. It leaves out a local model that did not load."""
    if is_endpoint(settings.REACH_SEARCH_MODEL):
        return model_name()
    embedded = await embed([])
    return embedded.model if embedded else None


class _Item(msgspec.Struct):
    index: int
    embedding: list[float]


class _Reply(msgspec.Struct):
    data: list[_Item]


async def _embed_at_endpoint(name: str, texts: list[str], seconds: float) -> Floats:
    """Ask an OpenAI-compatible endpoint. `name` is its base URL, then `#` and the model."""
    base = URL(name)
    if not base.fragment or base.user or base.password:
        raise NotSent("write it as BASE_URL#MODEL, with the key in REACH_SEARCH_KEY")
    key = settings.REACH_SEARCH_KEY
    async with client.request(
        "POST",
        (base / "embeddings").with_query(base.query),
        for_writes=False,
        json={"model": base.fragment, "input": list(map(mask_text, texts))},
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=aiohttp.ClientTimeout(total=seconds),
    ) as response:
        if response.status != 200:
            raise Answered(response.status, "")
        body = await replies.read_up_to(response, settings.REACH_MAX_REPLY_BYTES)
    vectors = {item.index: item.embedding for item in msgspec.json.decode(body, type=_Reply).data}
    if not all(vectors.get(index) for index in range(len(texts))):
        raise PerhapsSent("its reply lacks a vector")
    return unit(np.array([vectors[index] for index in range(len(texts))]))
