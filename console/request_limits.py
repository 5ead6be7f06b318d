"""Limits on requests to Django's own handler, applied before it sees them.

That handler reads a whole body before any view runs, and gives each request a thread and a database
connection. So only a known person may send a large body, and requests take turns: each person has
a few places, and everyone who is not logged in shares a few more.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack, suppress
from functools import partial
from weakref import WeakValueDictionary

from django.conf import settings
from django.http import HttpResponse

from accounts import logins
from api.operator.authentication import holds_valid_token
from api.request import LazyRequest, Message, Send
from api.responses import send_response
from api.views import reply
from gateway import outcomes
from gateway.outcomes import Code
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm

PLACES_FOR_A_PERSON = 8
PLACES_FOR_STRANGERS = 4
LOGIN_DELAY_S = 2


class RequestLimits:
    def __init__(self, django: Callable[..., Awaitable[None]]) -> None:
        self._django = django
        self._places: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, request: LazyRequest, send: Send) -> None:
        is_small, person = await request.read_if_small(), await self._person_behind(request)
        limit = _max_body_bytes(person)
        if (person is None and not is_small) or request.declared_size > limit:
            return await send_response(_too_large(request, person), request.receive, send)
        # A stranger's response is sent afterwards, so that not reading it holds no place.
        unsent: asyncio.Queue[Message] = asyncio.Queue()
        async with AsyncExitStack() as held:
            await request.unless_client_leaves(self._take_turn(request, person, held))
            await self._django(request.scope, request.replay(limit), send if person else unsent.put)
        while not unsent.empty():
            await send(unsent.get_nowait())
        return None

    async def _person_behind(self, request: LazyRequest) -> Hashable:
        """What tells one person from another, or None. The view still authenticates in full."""
        with suppress(BackendUnavailable):
            if header := request.META.get("HTTP_AUTHORIZATION"):
                async with self._place("lookup"):
                    if await run_orm(partial(holds_valid_token, header)):
                        return str(header)
            if session_key := request.COOKIES.get(settings.SESSION_COOKIE_NAME):
                async with self._place("lookup"):
                    return await run_orm(partial(logins.person_of_session, session_key))
        return None

    async def _take_turn(
        self, request: LazyRequest, person: Hashable, held: AsyncExitStack
    ) -> None:
        if request.method == "POST" and request.path == settings.LOGIN_URL:
            address = request.META.get("REMOTE_ADDR", "")
            await held.enter_async_context(self._place(("address", address)))
            if await _has_failed_often(address):
                await asyncio.sleep(LOGIN_DELAY_S)
            # Checking a password takes a quarter of a second of CPU, so one is checked at a time.
            await held.enter_async_context(self._place("password"))
        places = PLACES_FOR_A_PERSON if person else PLACES_FOR_STRANGERS
        await held.enter_async_context(self._place(person, places))

    def _place(self, key: Hashable, places: int = 1) -> asyncio.Semaphore:
        return self._places.setdefault(key, asyncio.Semaphore(places))


async def _has_failed_often(address: str) -> bool:
    with suppress(BackendUnavailable):
        failures = await run_orm(partial(logins.recent_failures_from, address))
        return bool(failures >= settings.REACH_LOGIN_FAILURES_PER_ADDRESS)
    return True


def _max_body_bytes(person: Hashable) -> int:
    """The largest thing that a person sends is a manifest, which may double when it is quoted."""
    limit: int = settings.REACH_MAX_ANONYMOUS_BYTES
    return limit + (2 * settings.REACH_MAX_MANIFEST_BYTES if person else 0)


def _too_large(request: LazyRequest, person: Hashable) -> HttpResponse:
    message = f"The request is larger than the limit of {_max_body_bytes(person)} bytes."
    if person is None:
        message += " To send more, log in again or send a valid personal token."
    is_rejected = person is None and "HTTP_AUTHORIZATION" in request.META
    return reply(outcomes.failure(Code.UNAUTHENTICATED if is_rejected else Code.TOO_LARGE, message))
