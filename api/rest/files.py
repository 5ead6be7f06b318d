"""Uploading a file, and fetching a file or a stored result."""

import re
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from django.conf import settings
from django.http import (
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseRedirect,
    StreamingHttpResponse,
)
from django.utils.http import content_disposition_header

from acl.callers import Caller
from api import openapi
from api.disconnects import cancel_on_disconnect
from api.request import LazyRequest
from api.rest import multipart
from api.views import AgentAPIView, query, reply
from audit import writer as audit
from gateway import outcomes
from gateway.checks import rate_limits, visibility
from gateway.checks.authorization import INVALID_CONTEXT
from gateway.models import Blob
from gateway.outcomes import Code, Refusal
from gateway.results import handling, quota, release, storage, stored_results
from gateway.snapshot import Snapshot
from runtime import offload

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


class Name(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(description="For a body that is the file itself.")] = "file"


class Files(AgentAPIView):
    reads_own_body = True

    @openapi.operation(
        "upload_file",
        "Upload a file, as the body or as a form's one file, and get a reference to pass",
        body=bytes,
        media_type="*/*",
        query=Name,
        replies={
            200: outcomes.Outcome,
            413: outcomes.Outcome,
            429: outcomes.Outcome,
            **openapi.LISTING_ERRORS,
        },
    )
    async def post(self, request: LazyRequest) -> HttpResponse:
        await rate_limits.take_token_for(self.caller, "uploads")
        if (caller := self.caller).delegation == "invalid":  # The file would get the wrong owner.
            raise Refusal(Code.DENIED, INVALID_CONTEXT)
        if not await offload.in_thread(caller.agent.id, _may_call_anything, self.snapshot, caller):
            raise Refusal(Code.DENIED, "You may call no tool, so you may not upload a file.")
        try:
            blob = await _receive(request, caller)
        except (storage.FileTooLarge, quota.QuotaExceeded) as error:
            raise Refusal(Code.TOO_LARGE, f"Nothing was kept: {error}.") from None
        await handling.attach_to_upload(self.snapshot, caller, blob)
        await audit.commit_event(
            audit.event(caller.agent.name, "file.upload", blob.id, size=blob.size)
        )
        return reply(outcomes.success(blob.described()))


class Results(AgentAPIView):
    async def dispatch(self, request: HttpRequest, **captured: Any) -> HttpResponse:  # type: ignore[override]
        """A browser has no token, so its person is sent to a page that asks for a login."""
        is_browser = request.META.get("HTTP_ACCEPT", "").startswith("text/html")
        if is_browser and "HTTP_AUTHORIZATION" not in request.META:
            return HttpResponseRedirect(f"/me/files/{quote(captured['ref'])}/")
        return await super().dispatch(request, **captured)

    @openapi.operation(
        "get_result",
        "A stored result, whole or in part; or a file's bytes, whole or by Range",
        query=stored_results.Part,
        replies={
            200: outcomes.Outcome,
            206: None,
            404: outcomes.Outcome,
            413: outcomes.Outcome,
            429: outcomes.Outcome,
            416: None,
            **openapi.LISTING_ERRORS,
        },
        also={200: "*/*", 206: "*/*"},
    )
    async def get(self, request: HttpRequest, ref: str) -> HttpResponseBase:
        if (blob := (await release.find_blobs(self.snapshot, self.caller, [ref])).get(ref)) is None:
            raise Refusal(Code.NOT_FOUND, "You have no such result or file; it may have expired.")
        asked = _RANGE.fullmatch(request.META.get("HTTP_RANGE", ""))
        if blob.is_result and not asked:
            await rate_limits.take_token_for(self.caller, "result queries")
            read = release.stored_result(blob, query(request, stored_results.Part))
            return reply(await cancel_on_disconnect(request, read))
        return download(blob, asked)


def _may_call_anything(snapshot: Snapshot, caller: Caller) -> bool:
    in_session = visibility.in_session(caller, caller.named_session or caller.default_session)
    return bool(visibility.visible_capabilities(snapshot, in_session))


async def _receive(request: LazyRequest, caller: Caller) -> Blob:
    length = int(request.META.get("CONTENT_LENGTH") or 0)
    if length > settings.REACH_MAX_FILE_BYTES + multipart.OVERHEAD:
        raise storage.FileTooLarge
    kind = request.META.get("CONTENT_TYPE") or "application/octet-stream"
    if kind.partition(";")[0].strip().lower() == "multipart/form-data":
        await (file := multipart.FormFile(kind, request.chunks())).start()
        name, kind, chunks = file.name, file.content_type, file.chunks()
    else:
        name, chunks = query(request, Name).name, request.chunks()
    return await storage.save(storage.new_blob(caller.owner, name, kind), chunks, length)


def download(blob: Blob, asked: re.Match[str] | None = None) -> HttpResponseBase:
    first, last = asked.groups() if asked else ("", "")
    start, end = 0, blob.size
    if first:
        start, end = int(first), min(int(last) + 1, end) if last else end
    elif last:
        start = max(0, end - int(last))
    if asked and start >= end:
        return HttpResponse(status=416, headers={"Content-Range": f"bytes */{blob.size}"})
    kind = blob.content_type if blob.content_type.isascii() else ""
    response = StreamingHttpResponse(
        release.file(blob, start, end),
        status=206 if asked else 200,
        content_type=kind or "application/octet-stream",
    )
    response["Content-Length"] = end - start
    if asked:
        response["Content-Range"] = f"bytes {start}-{end - 1}/{blob.size}"
    # What an upstream sent must never run as a page of the console's origin.
    response["Content-Disposition"] = content_disposition_header(True, blob.name or "file") or ""
    response["X-Content-Type-Options"] = "nosniff"
    response["Content-Security-Policy"] = "sandbox; default-src 'none'"
    # Nor may another site load it as a script or a picture, with a person's cookie.
    response["Cross-Origin-Resource-Policy"] = "same-origin"
    return response
