"""The child process of `runtime/offload.py`. It runs pickled functions until its input ends."""

import json
import pickle
import resource
import signal
import sys
from contextlib import suppress

from django.conf import settings

MEMORY_BYTES = 900 * 2**20
CPU_SECONDS = 30


def main() -> None:
    settings.configure(USE_I18N=False, **json.loads(sys.argv[1]))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The parent finishes its calls first.
    if sys.platform == "linux":  # macOS does not enforce a limit on memory.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # The parent takes the end of this process to mean that the work passed a limit.
    with suppress(EOFError, BrokenPipeError, MemoryError):
        while True:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
            pickle.dump(_run_next(), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _run_next() -> tuple[object, object]:
    work = pickle.load(sys.stdin.buffer)
    try:
        return work(), None
    except MemoryError:
        raise
    except Exception as error:
        return None, (type(error), error.args, vars(error))


if __name__ == "__main__":
    main()
