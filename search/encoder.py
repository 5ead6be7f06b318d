"""This process's embedding model. While it is loading or failing, search uses keywords alone."""

import asyncio
import logging
import math
import threading
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

import aiohttp
import msgspec
import numpy as np
from django.conf import settings
from yarl import URL

from audit.masking import mask_text
from connectors.base import Answered, NotSent, PerhapsSent
from connectors.http import client, replies
from runtime import background, offload, postgres
from search.models import NO_MODEL, is_endpoint, model_name
from search.vectors import Floats, unit

if TYPE_CHECKING:
    from search.onnx_model import LocalModel

QUERY_TIMEOUT_S = 2
# How long after a failure an endpoint is asked again, and a local model is loaded again.
ENDPOINT_RETRY_S, LOAD_RETRY_S = 10, 300

_REPORT = """
    INSERT INTO search_embedder (name, problem) VALUES (%s, %s)
    ON CONFLICT (name) DO UPDATE SET problem = excluded.problem
"""
_REGISTER = "INSERT INTO search_embedder (name) VALUES (%s) ON CONFLICT DO NOTHING"

log = logging.getLogger(__name__)


class _Encoder:
    def __init__(self) -> None:
        self._local: LocalModel | None = None
        self._paused_until = -math.inf
        self._registered = False
        self._reported: str | None = None

    async def embed(self, texts: list[str], seconds: float = QUERY_TIMEOUT_S) -> Floats | None:
        """A vector for each text, or None while no model is available."""
        name = settings.REACH_SEARCH_MODEL
        if name == NO_MODEL or monotonic() < self._paused_until:
            return None
        if not self._registered:
            await postgres.rows(_REGISTER, model_name())
            self._registered = True
            # Another call may have begun to load the model during that query.
            return await self.embed(texts, seconds)
        try:
            if is_endpoint(name):
                vectors = await _embed_at_endpoint(name, texts, seconds)
            elif self._local:
                vectors = await offload.in_thread(
                    offload.current_agent.get(), self._local.embed, texts
                )
            else:
                self._paused_until = math.inf
                # It is a daemon thread, so that a hanging download cannot block the exit.
                loop = asyncio.get_running_loop()
                threading.Thread(target=self._load, args=(name, loop), daemon=True).start()
                return None
        except Exception as error:
            self._pause_after_error(error, ENDPOINT_RETRY_S)
            return None
        self._report("")
        return vectors

    def _load(self, name: str, loop: asyncio.AbstractEventLoop) -> None:
        try:
            from search.onnx_model import LocalModel

            self._local = LocalModel(name)
        except Exception as error:
            with suppress(RuntimeError):  # The event loop has closed.
                loop.call_soon_threadsafe(self._pause_after_error, error, LOAD_RETRY_S)
        else:
            self._paused_until = -math.inf

    def _pause_after_error(self, error: Exception, pause_s: float) -> None:
        self._paused_until = monotonic() + pause_s
        self._report(" ".join(str(error).split())[:300] or type(error).__name__)

    def _report(self, problem: str) -> None:
        if problem != self._reported:
            self._reported, name = problem, model_name()
            if problem:
                log.warning("Search is by keywords alone, since %s failed: %s", name, problem)
            background.spawn(postgres.rows(_REPORT, name, problem))


embed = _Encoder().embed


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
