"""Mailpit, a real mail server. It takes mail only over TLS, and only after a login."""

import re
from contextlib import suppress

import httpx

from tests.harness import free_port
from tests.harness.requirements import require_program
from tests.harness.servers import Listening, write_certificate

PASSWORD = "mail-password"


class Mailpit(Listening):
    name = "mailpit"

    def __init__(self, folder, *options, implicit_tls=False):
        super().__init__(folder)
        self.api_port = free_port()
        self.options = *options, "--smtp-require-tls" if implicit_tls else "--smtp-require-starttls"

    def launch(self, lock):
        crt, key = write_certificate(self.home)
        (logins := self.home / "logins").write_text(f"reach:{PASSWORD}\n")
        return self.run(
            *(require_program("mailpit"), "--disable-version-check", "--smtp-disable-rdns"),
            *(f"--smtp=127.0.0.1:{self.port}", f"--listen=127.0.0.1:{self.api_port}"),
            *(f"--smtp-tls-cert={crt}", f"--smtp-tls-key={key}", f"--smtp-auth-file={logins}"),
            *(f"--database={self.home}/mail.db", *self.options),
        )

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._get("/readyz").is_success and super().is_ready()

    def first_recipients(self):
        """For each message that it took, the first recipient of its envelope."""
        ids = [message["ID"] for message in self._get("/api/v1/messages").json()["messages"]]
        sources = [self._get(f"/api/v1/message/{one}/raw").text for one in ids]
        return sorted(re.search(r"for <(.*?)>", source)[1] for source in sources)

    def _get(self, path):
        return httpx.get(f"http://127.0.0.1:{self.api_port}{path}", trust_env=False)
