"""The background job that keeps people's groups current."""

import asyncio
from functools import partial

from django.db import connection

from accounts.providers import checks
from accounts.providers.models import Identity
from runtime import background
from runtime.background import Job
from runtime.orm_threads import run_orm

CHECKS_AT_ONCE = 4


def jobs() -> list[Job]:
    return [Job(_check_due)]


async def _check_due() -> bool:
    claimed = await run_orm(partial(checks.claim_due, CHECKS_AT_ONCE))
    if claimed:
        # A slow provider must not hold the ORM's few threads, so these run in others.
        await asyncio.wait([background.spawn(asyncio.to_thread(_check, one)) for one in claimed])
    return len(claimed) == CHECKS_AT_ONCE


def _check(identity: Identity) -> None:
    try:
        checks.check(identity)
    finally:
        connection.close()
