"""The official MCP clients as a person runs them: each in its own process, with only a URL."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

from tests.harness.installation import ROOT
from tests.harness.requirements import require, require_program


class ClientProcess:
    """The client reads one call on each line, and writes one JSON object on each line.

    The object's one key is `open` (a URL at which to log in), `tools` (once it has connected),
    `elicit` (a URL that the server asks the person to open) or `result`.
    """

    def __init__(self, *command):
        pipe, env = subprocess.PIPE, os.environ | {"no_proxy": "*"}
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=env, cwd=ROOT
        )
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self._process.stdout:
            self._lines.put(json.loads(line))
        self._lines.put({"exited": self._process.wait()})

    def next(self, key):
        """The next message, which must be of this kind."""
        message = self._lines.get(timeout=60)
        assert key in message, message
        return message[key]

    def start_call(self, name, /, **arguments):
        call = {"name": name.replace(".", "__"), "arguments": arguments}
        print(json.dumps(call), file=self._process.stdin, flush=True)

    def call(self, name, /, **arguments):
        self.start_call(name, **arguments)
        return self.next("result")

    def accept_elicitation(self):
        print(file=self._process.stdin, flush=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


def python_client(url):
    """It speaks the current revision, and declares URL elicitation."""
    return ClientProcess(sys.executable, "-m", "tests.harness.signed_in_client", url)


def typescript_client(url):
    """It speaks an earlier revision, and declares no elicitation."""
    modules = Path(require_program("conformance")).parents[1]
    require((modules / "@modelcontextprotocol/client").exists(), "@modelcontextprotocol/client")
    script = ROOT / "tests/harness/signed_in_client.mjs"
    return ClientProcess(require_program("node"), script, modules, url)
