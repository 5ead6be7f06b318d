"""Django's ORM from the event loop, for work that is off a call's path."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from django.db import InterfaceError, InternalError, OperationalError, connection
from psycopg.errors import ReadOnlySqlTransaction

from runtime import offload
from runtime.errors import BackendUnavailable

Result = TypeVar("Result")

# Each thread keeps one connection.
_threads = offload.FairPool("orm", size=3, share=2)
_reserved = ThreadPoolExecutor(max_workers=1, thread_name_prefix="orm-urgent")


async def run_orm(work: Callable[[], Result], *, urgent: bool = False) -> Result:
    """Urgent work, which every call waits for, never queues behind a long job."""
    if not urgent and (agent := offload.current_agent.get()) is not None:
        return await _threads.run(agent, lambda: _connected(work))
    threads = _reserved if urgent else _threads.executor
    return await asyncio.get_running_loop().run_in_executor(threads, _connected, work)


def execute(sql: str, params: Any = None) -> list[Any]:
    """Run SQL on this thread's ORM connection, and return its rows if it has any."""
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


def _connected(work: Callable[[], Result]) -> Result:
    try:
        if connection.connection is not None and not connection.is_usable():
            connection.close()
        return work()
    except (OperationalError, InterfaceError) as error:
        raise BackendUnavailable("Postgres") from error
    except InternalError as error:
        if not isinstance(error.__cause__, ReadOnlySqlTransaction):
            raise
        connection.close()  # after a failover, the next one finds the new primary
        raise BackendUnavailable("Postgres") from error
