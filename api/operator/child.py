"""Heavy requests run in a child process, so that they do not hold the GIL against agents' calls.

The child imports this module before Django is set up, so it imports no models at the top.
"""

import pickle
import signal
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import django
from asgiref.sync import async_to_sync
from django.db import connection

from runtime import offload

if TYPE_CHECKING:
    from rest_framework.response import Response

CPU_SECONDS = 600


def respond(work: Callable[[], "Response"], *, queue: str) -> "Response":
    """Requests in the same `queue` run one at a time, which leaves processes free for agents."""
    from rest_framework.response import Response

    from api.operator.errors import TooLarge

    connection.close()  # No connection is held while waiting.
    try:
        status, body = async_to_sync(offload.in_process)(queue, _run, pickle.dumps(work))
    except offload.LimitExceeded:
        raise TooLarge(
            "This needs more memory or time than the server gives one request. "
            "Split it, or run the command on the gateway's host."
        ) from None
    return Response(body, status)


def _run(pickled_work: bytes) -> tuple[int, Any]:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # This replaces the limit for an agent.
    django.setup()
    from api.operator import errors

    with closing(connection):
        try:
            response = pickle.loads(pickled_work)()
        except Exception as error:
            if (response := errors.handle(error, None)) is None:
                raise
    return response.status_code, response.data
