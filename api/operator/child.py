"""Heavy requests run in a child process, so that they do not hold the GIL against agents' calls.

The children of `runtime/offload.py` do not suit them: those have no database, and tight limits.
The child imports this module before Django is set up, so it imports no models at the top.
"""

import pickle
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import django
from django.db import connection

from runtime.offload import start_child

if TYPE_CHECKING:
    from rest_framework.response import Response

_places = threading.Semaphore(2)


def respond(work: Callable[[], "Response"]) -> "Response":
    """The work runs to its end even if the caller leaves."""
    from rest_framework.response import Response

    connection.close()  # No connection is held while waiting.
    with _places, start_child(__name__) as child:
        reply, _errors = child.communicate(pickle.dumps(work))
    if child.returncode:
        raise ChildProcessError(f"The child process ended with status {child.returncode}.")
    return Response(*pickle.loads(reply))


def main() -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr  # A plug-in may print.
    django.setup()
    from api.operator import errors

    try:
        response = pickle.load(sys.stdin.buffer)()
    except Exception as error:
        if (response := errors.handle(error, None)) is None:
            raise
    replies.write(pickle.dumps((response.data, response.status_code)))
    replies.flush()


if __name__ == "__main__":
    main()
