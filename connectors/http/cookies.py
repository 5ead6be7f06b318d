"""The cookies of one call: returning them to the upstream, and keeping them from the caller."""

import re
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from email.utils import formatdate
from http.cookies import Morsel
from time import time
from typing import Any

from aiohttp import ClientResponse, CookieJar
from multidict import CIMultiDict
from yarl import URL

from connectors.base import Outbound
from connectors.files import File, Files
from connectors.redaction import Redactor

MAX_COOKIES = 50
MAX_COOKIE_BYTES = 4096
MAX_JAR_BYTES = 16 * 1024
_MAX_AGE_S = 400 * 86400
# A short value such as a language or a region is ordinary data, unless its cookie is a login's.
_SECRET_LENGTH, _LOGIN_LENGTH = 16, 6
_LOGIN_NAME = re.compile(r"(?i)sess|sid|auth|token|key|jwt|login")


class Cookies:
    """One origin's cookies. Until there are any, it holds no jar."""

    def __init__(self, origin: URL) -> None:
        self._origin = origin
        self._jar: CookieJar | None = None
        self._loaded: dict[str, str] = {}
        self.is_updated = False
        # The values to redact, which include those that this call has replaced.
        self.secrets: set[str] = set()

    def load(self, lines: Iterable[str]) -> None:
        """Add cookies in the form that `changes` gives."""
        if lines := list(lines):
            self._add(lines, self._origin)
            self._loaded = self._lines()

    def add_to(self, headers: CIMultiDict[str], url: URL) -> None:
        """A cookie that the configuration or an argument gives is not replaced."""
        if self._jar is None:
            return
        pairs = headers.getall("Cookie", [])
        given = {pair.partition("=")[0].strip() for pair in ";".join(pairs).split(";")}
        found = [one for one in self._jar.filter_cookies(url).values() if one.key not in given]
        # The jar adds or removes quotes, and an upstream expects each value as it wrote it.
        written = {(one.key, one.value): one.coded_value for one in self._jar}
        if added := [f"{c.key}={written.get((c.key, c.value), c.coded_value)}" for c in found]:
            headers["Cookie"] = "; ".join([*pairs, *added])

    def take_from(self, response: ClientResponse) -> None:
        if "Set-Cookie" in response.headers:
            lines = response.headers.getall("Set-Cookie")[:MAX_COOKIES]
            self._add([line for line in lines if _is_acceptable(line)], response.url)
            self.is_updated = True

    def changes(self) -> tuple[dict[str, str], Collection[str]]:
        """The cookies to store, by their ids, and the ids of those to delete."""
        lines, kept, size = self._lines(), dict[str, str](), 0
        changed = {key: line for key, line in lines.items() if self._loaded.get(key) != line}
        for key, line in (changed | lines).items():  # In a full jar, the new ones stay.
            if len(kept) < MAX_COOKIES and (size := size + len(line)) <= MAX_JAR_BYTES:
                kept[key] = line
        return {key: kept[key] for key in changed if key in kept}, self._loaded.keys() - kept

    def redactor(self) -> Redactor:
        return Redactor(()).including(self.secrets)

    def _add(self, lines: list[str], url: URL) -> None:
        if self._jar is None:
            # `unsafe` admits an upstream that has an IP address for its host.
            self._jar = CookieJar(unsafe=True, quote_cookie=False)
        self._jar.update_cookies_from_headers(lines, url)
        for cookie in self._jar:
            if age := cookie["max-age"]:  # A stored cookie needs a fixed end.
                cookie["expires"] = formatdate(time() + min(int(age), _MAX_AGE_S), usegmt=True)
                cookie["max-age"] = ""
            if _is_secret(cookie):
                self.secrets.add(cookie.value)

    def _lines(self) -> dict[str, str]:
        return {
            f"{one['domain']} {one['path']} {one.key}": one.OutputString()
            for one in self._jar or ()
        }


@asynccontextmanager
async def redacting(outbound: Outbound, cookies: Cookies) -> AsyncIterator[None]:
    """Keep the cookies out of the files and chunks that are passed on while a reply is read."""
    redact, emit = cookies.redactor(), outbound.emit
    outbound.files = _RedactedFiles(outbound.files, redact)
    if emit is None:
        yield
        return
    chunks = redact.across_chunks()

    async def flush() -> None:
        while chunks.ready:
            await emit(chunks.ready.popleft())

    async def emit_redacted(chunk: Any) -> None:
        chunks.add(redact.chunk(chunk))
        await flush()

    outbound.emit = emit_redacted
    yield
    chunks.end(broken=False)
    await flush()


class _RedactedFiles(Files):
    def __init__(self, files: Files, redact: Redactor) -> None:
        self._files, self._redact = files, redact

    def named(self, argument: Any) -> File | None:
        return self._files.named(argument)

    async def keep(self, name: str, content_type: str, chunks: AsyncIterator[bytes]) -> Any:
        redact = self._redact
        return await self._files.keep(redact.result(name), content_type, redact.file(chunks))


def _is_acceptable(line: str) -> bool:
    return len(line) <= MAX_COOKIE_BYTES and line.isascii() and line.isprintable()


def _is_secret(cookie: Morsel[str]) -> bool:
    is_login = cookie["httponly"] or _LOGIN_NAME.search(cookie.key)
    return len(cookie.value) >= (_LOGIN_LENGTH if is_login else _SECRET_LENGTH)
