"""Messages through Redis: telling every process that a call has changed, and waking a worker.

A message may be lost, so subscribers and workers also poll the database.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from runtime import background, redis
from runtime.batching import batched
from runtime.errors import BackendUnavailable

CHANNEL = "reach:calls"
_MANY_CALLS = 10

log = logging.getLogger(__name__)
_listeners: dict[str, set[Callable[[], None]]] = defaultdict(set)
_unsent: list[str] = []


def publish(call_ids: Collection[str]) -> None:
    if call_ids and not _unsent:
        background.spawn(_send())
    _unsent.extend(call_ids)


def publish_blocking(call_ids: Collection[str]) -> None:
    if call_ids:
        with suppress(BackendUnavailable), redis.translate_errors():
            redis.blocking_client().publish(CHANNEL, " ".join(call_ids))


@contextmanager
def subscribe(call_id: str) -> Iterator[asyncio.Event]:
    """An event that is set whenever this call changes."""
    with on_message(call_id, (event := asyncio.Event()).set):
        yield event


@contextmanager
def on_message(topic: str, callback: Callable[[], None]) -> Iterator[None]:
    """A topic is a call's id, or any other word that `publish` is given."""
    _listeners[topic].add(callback)
    try:
        yield
    finally:
        _listeners[topic].discard(callback)
        if not _listeners[topic]:
            del _listeners[topic]


async def keep_listening() -> None:
    await background.retry_until_available(_listen)


async def _listen() -> None:
    async for message in redis.subscribe(CHANNEL):
        for topic in message.decode().split() if message and _listeners else ():
            for callback in _listeners.get(topic, ()):
                callback()


async def _send() -> None:
    await asyncio.sleep(0.01)  # Under load, one message then covers many batches.
    if len(_unsent) > _MANY_CALLS:
        await asyncio.sleep(0.03)
    message = " ".join(_unsent)
    _unsent.clear()
    with redis.translate_errors():
        await redis.client().publish(CHANNEL, message)


def wake_worker() -> None:
    # Celery is large, and a process that defers no call never needs it.
    from kombu.exceptions import KombuError
    from redis.exceptions import RedisError

    from runtime.celery import WAKE_TASK, app

    try:
        with app.producer_or_acquire() as producer:
            producer.connection.ensure_connection(max_retries=0)
            # The retry opens a new connection, which finds the new primary after a failover.
            once = {"max_retries": 1, "interval_start": 0}
            app.send_task(WAKE_TASK, producer=producer, retry_policy=once, expires=60)
    except (KombuError, RedisError, OSError) as error:
        log.info("No worker was woken, so the call waits for the next poll: %s", error)


def wake_worker_soon() -> None:
    """From the event loop. Calls that are queued together share one message."""
    _wake(None)


@batched
async def _wake(waiting: list[None]) -> list[None]:
    await asyncio.to_thread(wake_worker)
    await asyncio.sleep(0.05)
    return waiting
