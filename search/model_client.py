"""Asking the model process for vectors, and starting it if this machine has none."""

import json
import math
import os
import socket
import tempfile
import threading
from hashlib import sha256
from pathlib import Path
from time import monotonic

import msgspec
import numpy as np
from django.conf import settings

from runtime import offload
from search import model_server
from search.vectors import Embedded

TIMEOUT_FOR_A_TEXT_S = 5
# While no model process answers, one is started this often. A second one ends at once.
START_INTERVAL_S = 2
# Raise this when a release changes the messages or the vectors, so that it gets its own process.
_PROTOCOL = 1
# On macOS a socket's path has at most 103 bytes.
_MAX_TEMP_FOLDER_BYTES = 55


class ModelClient:
    def __init__(self, setting: str) -> None:
        self._setting = setting
        self._may_download = not settings.REACH_EGRESS_ALLOW
        self._next_start = -math.inf
        self._crash = ""

    def embed(self, texts: list[str]) -> Embedded | None:
        """None while the models are loading. This blocks, so call it in a thread."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_FOR_A_TEXT_S * max(1, len(texts)))
            try:
                connection.connect(address := self._address())
            except (FileNotFoundError, ConnectionRefusedError):
                self._start(address)
                return None
            connection.sendall(msgspec.msgpack.encode(texts))
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as stream:
                reply = msgspec.msgpack.decode(stream.read(), type=model_server.Reply)
        if reply.problem:
            raise RuntimeError(reply.problem)
        return Embedded(
            reply.model, np.array([np.frombuffer(v, np.float32) for v in reply.vectors])
        )

    def _address(self) -> str:
        """It is not under `REACH_HOME`, which several machines may share."""
        temp = tempfile.gettempdir()
        is_short = len(os.fsencode(temp)) <= _MAX_TEMP_FOLDER_BYTES
        folder = Path(temp if is_short else "/tmp", f"agent-reach-models-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        if (found := folder.lstat()).st_uid != os.geteuid() or found.st_mode & 0o077:
            raise PermissionError(f"Remove {folder}, which other users can use.")
        identity = [_PROTOCOL, settings.DATABASE_URL, self._setting, self._may_download]
        return str(folder / sha256(json.dumps(identity).encode()).hexdigest()[:16])

    def _start(self, address: str) -> None:
        if monotonic() >= self._next_start:
            self._next_start, self._crash = monotonic() + START_INTERVAL_S, ""
            threading.Thread(target=self._run, args=[address], daemon=True).start()
        elif self._crash:
            raise RuntimeError(self._crash)

    def _run(self, address: str) -> None:
        argument = json.dumps([address, self._setting, self._may_download])
        with offload.start_child(model_server.__name__, argument) as child:
            if status := child.wait():
                self._crash = f"Its process ended with status {status}."
                self._next_start = monotonic() + model_server.LOAD_RETRY_S
