"""Turning an HTTP response into data and headers for the caller, or into the error it reports."""

import asyncio
import mimetypes
import re
from codecs import BOM_UTF8, lookup
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from xml.parsers.expat import ExpatError

from aiohttp import ClientError, ClientResponse
from django.conf import settings

from connectors import large_replies
from connectors.base import MAX_ERROR_CHARS, Answered, Outbound, PerhapsSent
from connectors.http import streams
from runtime import jsontext
from runtime.large_json import LARGE_BYTES

_ERROR_BODY_S = 3
_PLAIN_JSON = ("application/json", "application/json; charset=utf-8")
_XML = re.compile(r"(text|application)/(?!xhtml)(.*\+)?xml")
_TEXT = re.compile(r"text/.*|application/(.*[-+])?(xml|yaml|javascript|urlencoded|jwt|graphql|sql)")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]{0,80}encoding=["']([\w.-]+)""")
# Servers often declare GB2312 or GBK for text that is in their superset, GB18030.
_CODECS = {"utf-8": "utf-8-sig", "gb2312": "gb18030", "gbk": "gb18030"}
# Python has these too, but they can give lone surrogates or take quadratic time.
_NOT_CHARSETS = ("utf-7", "punycode", "idna", "unicode-escape", "raw-unicode-escape")
# These say where the next page or the new resource is.
DEFAULT_HEADERS = (
    "link", "location", "operation-location", "content-range", "x-total-count", "x-next-page",
)  # fmt: skip
_CREDENTIAL_HEADER = re.compile(
    r"cookie|auth(?!or\b)|secret|passw|session|signature|jwt|credential|[cx]srf"
)
_TOKEN_HEADER = re.compile(r"token|key")
_PAGING_HEADER = re.compile(r"pag(e|ing)|next|continuation|cursor|limit")


class Reported(Answered):
    """An error that the upstream reports in the body of an HTTP success."""

    def __init__(self, status: int, body: str) -> None:
        super().__init__(status, body)
        self.args = ("it reported an error",)
        self.refused = True


async def read(response: ClientResponse, outbound: Outbound) -> Any:
    if not 200 <= response.status < 300:
        raise await refusal(response)
    # The most common Content-Type is compared directly, which is faster than parsing it.
    is_plain_json = response.headers.get("Content-Type") in _PLAIN_JSON
    kind = "application/json" if is_plain_json else response.content_type
    try:
        if kind == streams.EVENTS or kind in streams.JSON_LINES:
            return await _read_stream(response, outbound)
        if not (is_json := kind.endswith("json")) and _is_file(response):
            return await _store_file(response, outbound)
        body = await read_body(response)
        if not body or (is_json and body.isspace()):
            return None
        # Some services stream their chunks as one JSON array, which has no Content-Length.
        if is_json and "Content-Length" in response.headers:
            outbound.is_chunks = False
        if is_plain_json:
            return await large_replies.parse(jsontext.loads, body.removeprefix(BOM_UTF8))
        if not is_json and _XML.fullmatch(kind):
            return await large_replies.parse_off_loop(_xml, body, response.charset)
        return await large_replies.parse(_json if is_json else _text, body, response.charset)
    except (jsontext.BadJson, ExpatError) as error:
        raise PerhapsSent(f"its reply cannot be read: {error}", transient=False) from None
    except (LookupError, UnicodeError):
        raise PerhapsSent(
            "its reply is not text in the charset it names", transient=False
        ) from None


async def read_created(response: ClientResponse, outbound: Outbound) -> Any:
    """A 201 proves that the write took effect, whatever then happens to its body."""
    try:
        return await read(response, outbound)
    except (ClientError, PerhapsSent):
        outbound.reply_message = large_replies.SUCCEEDED_UNREAD
        return None


async def refusal(response: ClientResponse) -> Answered:
    """The error for a failed response. Its status counts even if its body cannot be read."""
    try:
        async with asyncio.timeout(_ERROR_BODY_S):
            body = await error_text(response)
    except (ClientError, TimeoutError):
        body = ""
    return Answered(response.status, body, _retry_after(response))


async def error_text(response: ClientResponse) -> str:
    """The start of the body as text, with invalid bytes replaced."""
    body = await read_up_to(response, MAX_ERROR_CHARS)
    try:
        text = body.decode(_codec(response.charset), "replace")
    except (LookupError, UnicodeError):
        text = body.decode(errors="replace")
    try:
        # JSON is encoded again without the sender's escapes, which could hide a secret.
        return jsontext.dumps(jsontext.loads(text)).decode()
    except jsontext.BadJson:
        return text


async def _read_stream(response: ClientResponse, outbound: Outbound) -> Any:
    kind = response.content_type
    if outbound.emit is None:
        outbound.is_chunks, body = True, await read_body(response)
        return await large_replies.parse_off_loop(streams.chunks_in_body, body, kind)
    events = streams.read_events(response.content.iter_any(), streams.parser_for(kind))
    async for name, data in events:
        for chunk in streams.chunks_in_event(name, data, kind):
            await outbound.emit(chunk)
    return None


def _is_file(response: ClientResponse) -> bool:
    if response.content.at_eof() or "Content-Type" not in response.headers:
        return False
    attached = response.headers.get("Content-Disposition", "").lower().startswith("attachment")
    return attached or not _TEXT.fullmatch(response.content_type)


async def _store_file(response: ClientResponse, outbound: Outbound) -> Any:
    kind, disposition = response.content_type, response.content_disposition
    given = re.split(r"[/\\]", (disposition and disposition.filename) or "")[-1]
    name = "".join(filter(str.isprintable, given)).strip(". ")[-200:]
    name = name or f"reply{mimetypes.guess_extension(kind) or ''}"
    return await outbound.files.keep(name, kind, response.content.iter_any())


def _text(body: bytes, charset: str | None) -> str:
    return body.decode(_codec(charset))


def _json(body: bytes, charset: str | None) -> Any:
    return jsontext.loads(_text(body, charset))


def _xml(body: bytes, charset: str | None) -> Any:
    import xmltodict

    # Expat cannot read multi-byte encodings other than Unicode, so the text is decoded first.
    declared = _XML_ENCODING.match(body)
    text = _text(body, charset or (declared[1].decode() if declared else None))
    try:
        return jsontext.loads(jsontext.dumps(xmltodict.parse(text.lstrip())))
    except RecursionError:
        raise jsontext.TooDeep from None
    except ValueError as error:
        raise ExpatError(error) from None


async def read_body(response: ClientResponse, start: bytes = b"") -> bytes:
    """Read the rest of the body, within the budget. Raises `PerhapsSent` past the size limit."""
    if response.content.is_eof():  # Most replies arrive whole, together with their headers.
        start += response.content.read_nowait()
        if len(start) <= LARGE_BYTES and response.content.at_eof():
            large_replies.check_size(len(start))
            return start
    spool = large_replies.Spool()
    spool.write(start)
    while spool.size <= settings.REACH_MAX_REPLY_BYTES and not response.content.at_eof():
        await spool.write_off_loop(await response.content.readany())
    large_replies.check_size(spool.size)
    return await spool.read()


async def read_up_to(response: ClientResponse, limit: int) -> bytes:
    """Read until the end or just past the limit, which counts bytes after decompression."""
    chunks, size = [], 0
    while size <= limit and not response.content.at_eof():
        chunks.append(await response.content.readany())
        size += len(chunks[-1])
    return b"".join(chunks)


def _codec(charset: str | None) -> str:
    if (name := lookup(charset or "utf-8").name) in _NOT_CHARSETS:
        raise LookupError(name)
    return _CODECS.get(name, name)


def _retry_after(response: ClientResponse) -> float | None:
    header = response.headers.get("Retry-After", "")
    try:
        if header.isdecimal():
            return float(header)
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (TypeError, ValueError):
        return None


def is_credential_header(name: str) -> bool:
    """Whether a reply's header must be kept from agents.

    This is stricter than the audit log's test for credential names: it matches anywhere in the
    name, and includes session ids and CSRF values. Its one exception is a paging or limit token,
    which agents need and the audit log masks.
    """
    name = name.lower()
    return bool(
        _CREDENTIAL_HEADER.search(name)
        or (_TOKEN_HEADER.search(name) and not _PAGING_HEADER.search(name))
    )


def selected_headers(response: ClientResponse, declared: Sequence[str]) -> dict[str, str]:
    """The default and declared headers that the reply has, by their names in lower case."""
    headers = response.headers
    return {
        name.lower(): _decoded_header(", ".join(headers.getall(name)))
        for name in (*DEFAULT_HEADERS, *declared)
        if name in headers
    }


def _decoded_header(value: str) -> str:
    """aiohttp gives bytes that are not UTF-8 as lone surrogates, which JSON cannot hold."""
    try:
        value.encode()
    except UnicodeError:
        return value.encode(errors="surrogateescape").decode("latin-1")
    return value
