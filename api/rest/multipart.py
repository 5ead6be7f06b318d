"""Reading the one file of a form as it arrives, so that the form itself is never stored."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.utils.http import parse_header_parameters
from python_multipart import MultipartParser

from gateway.outcomes import Code, Refusal
from gateway.results.storage import FileTooLarge
from runtime import offload

# How many bytes a form may have beyond the largest file.
OVERHEAD = 64 * 1024
_MAX_PARTS = 1000


class FormFile:
    """Call `start`, which sets `name` and `content_type`, and then read `chunks`."""

    def __init__(self, content_type: str, body: AsyncIterator[bytes]) -> None:
        self.name = self.content_type = ""
        self._body, self._body_size, self._parts = body, 0, 0
        self._header_name, self._headers = b"", defaultdict[bytes, bytes](bytes)
        self._in_file = self._has_ended = False
        self._unread = bytearray()
        with _refuse_bad_form():
            self._parser = MultipartParser(
                parse_header_parameters(content_type)[1]["boundary"],
                {
                    "on_header_begin": self._on_header_begin,
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_header_value,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": self._on_data,
                    "on_end": self._on_end,
                },
            )

    async def start(self) -> None:
        while not self.name:
            await self._read()

    async def chunks(self) -> AsyncIterator[bytes]:
        """It ends only once the rest of the form is known to be valid."""
        while not self._has_ended:
            yield bytes(self._unread)
            self._unread.clear()
            await self._read()
        yield bytes(self._unread)

    async def _read(self) -> None:
        with _refuse_bad_form():
            if (chunk := await anext(self._body, None)) is None:
                raise ValueError("The form is incomplete, or has no file.")
            self._body_size += len(chunk)
            if self._body_size > settings.REACH_MAX_FILE_BYTES + OVERHEAD:
                raise FileTooLarge
            await offload.in_thread(offload.current_agent.get(), self._parser.write, chunk)

    def _on_header_begin(self) -> None:
        self._header_name = b""

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end].lower()

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._headers[self._header_name] += data[start:end]

    def _on_headers_finished(self) -> None:
        headers, self._headers = self._headers, defaultdict(bytes)
        disposition = headers[b"content-disposition"].decode(errors="replace")
        name = parse_header_parameters(disposition)[1].get("filename", "")
        self._in_file, self._parts = bool(name), self._parts + 1
        is_encoded = headers[b"content-transfer-encoding"].lower() == b"base64"
        if self._parts > _MAX_PARTS or (name and (self.name or is_encoded)):
            raise ValueError("The form has too many parts, or an encoded file.")
        if name:
            kind = headers[b"content-type"].decode(errors="replace")
            self.name, self.content_type = name, parse_header_parameters(kind)[0]

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self._unread += data[start:end]

    def _on_end(self) -> None:
        self._has_ended = True


@contextmanager
def _refuse_bad_form() -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError):
        message = "Send a form that holds exactly one file, which is not in Base64."
        raise Refusal(Code.BAD_REQUEST, message) from None
