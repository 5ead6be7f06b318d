"""An export of the log as an HTTP response that is sent in constant memory."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from audit.export import Format, export
from audit.filters import LogFilter
from runtime.actors import Actor

MEDIA_TYPES: dict[Format, str] = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}


def download(
    request: HttpRequest, rows: QuerySet[Any], chosen: LogFilter, form: Format, *, actor: Actor
) -> StreamingHttpResponse:
    """The rows that a valid filter chooses."""
    filters = {name: str(value) for name, value in chosen.cleaned_data.items() if value}
    chunks = export(rows.filter(chosen.condition()), form, actor=actor, filter=filters)
    name = f"{rows.model._meta.model_name}-{timezone.now():%Y%m%dT%H%M%SZ}.{form}"
    return StreamingHttpResponse(
        _stream(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type=MEDIA_TYPES[form],
        headers={"Content-Disposition": content_disposition_header(True, name)},
    )


async def _stream(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary iterator whole before sending any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, b""))():
        yield chunk
