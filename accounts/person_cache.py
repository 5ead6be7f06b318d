"""Each process's cache of data about people, which is never older than the call that uses it.

People are not part of the compiled configuration, because they sign in all day. A change to one
person makes each process forget only that person. A table whose rows are cached needs the trigger
function `accounts_note_person_change`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from runtime import postgres, resources
from runtime.batching import batched
from runtime.orm_threads import run_orm

Value = TypeVar("Value")

# An SQL expression, which is read together with the configuration's generation.
LATEST_CHANGE = "(SELECT coalesce(max(number), 0) FROM accounts_personchange)"
# A program's token can name any user, so the cache needs a limit.
MAX_PEOPLE = 50_000


class _Cache:
    def __init__(self) -> None:
        self.latest_change = 0
        # For each username, what each loading function returned or is about to return.
        self.people: dict[str, dict[object, asyncio.Future[Any]]] = {}


def cached_by_person(
    load: Callable[[list[str]], Mapping[str, Value]],
) -> Callable[[str], Awaitable[Value | None]]:
    """Turn an ORM function of many usernames into a cached function of one."""

    @batched
    async def load_batch(usernames: list[str]) -> list[Value | None]:
        found = await run_orm(lambda: load(usernames), urgent=True)
        return [found.get(username) for username in usernames]

    async def get(username: str) -> Value | None:
        people = resources.get(_Cache).people
        if (cached := people.get(username)) is None:
            if len(people) >= MAX_PEOPLE:
                people.clear()
            cached = people[username] = {}
        loading: asyncio.Future[Value | None] | None = cached.get(load)
        if loading is None or (loading.done() and loading.exception()):
            loading = cached[load] = load_batch(username)
        # The shield keeps a caller that leaves from cancelling the load for the others.
        return loading.result() if loading.done() else await asyncio.shield(loading)

    return get


async def forget_changed(latest_change: int) -> None:
    """Forget the people who have changed since the last call to this function."""
    cache = resources.get(_Cache)
    if latest_change < cache.latest_change:  # The database was restored.
        cache.people.clear()
    elif latest_change > cache.latest_change and cache.people:
        sql = "SELECT username FROM accounts_personchange WHERE number > %s"
        for (username,) in await postgres.connection("generation").rows(sql, cache.latest_change):
            cache.people.pop(username, None)
    cache.latest_change = latest_change
