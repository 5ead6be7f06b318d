"""The process that runs the local models, for all web and worker processes on one machine.

It lives until the process that started it ends. Each connection carries one request, which is a
list of texts in MessagePack, and one `Reply`.
"""

import fcntl
import json
import os
import signal
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

# How long after a failure a model is loaded again.
LOAD_RETRY_S = 300


class Reply(msgspec.Struct):
    model: str = ""
    # Each is an array of 32-bit floats.
    vectors: list[bytes] = []
    problem: str = ""


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128


def main() -> None:
    address, setting, may_download = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The parent finishes its searches first.
    try:
        lock = os.open(f"{address}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return  # Another process runs these models, or is loading them.
    Path(address).unlink(missing_ok=True)
    threading.Thread(target=_exit_with_parent, args=[address], daemon=True).start()
    _serve(address, setting, may_download)


def _exit_with_parent(address: str) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    Path(address).unlink(missing_ok=True)
    os._exit(0)


def _serve(address: str, setting: str, may_download: bool) -> None:
    from search.local_models import LocalModels  # Only the process that has the lock needs it.

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            try:
                model, vectors = models.embed(msgspec.msgpack.decode(self.rfile.read()))
                reply = Reply(model, [vector.tobytes() for vector in vectors])
            except Exception as error:
                reply = Reply(problem=str(error) or type(error).__name__)
            self.wfile.write(msgspec.msgpack.encode(reply))

    models = LocalModels(setting, may_download)
    if not models.load_missing():
        threading.Thread(target=_retry, args=[models.load_missing], daemon=True).start()
    # The socket is opened only now, so that no search waits for the load.
    _Server(address, Handler).serve_forever()


def _retry(load: Callable[[], bool]) -> None:
    time.sleep(LOAD_RETRY_S)
    while not load():
        time.sleep(LOAD_RETRY_S)


if __name__ == "__main__":
    main()
