"""What every form shares: it acts once however often it is sent, and its line breaks are LF.

Django masks the CSRF token differently on each page that it renders. So two requests with the same
cookies, token and values are one form that was sent twice. The first one runs the view. If it ends
in a redirect, or in a page marked `shown_once`, the second gets a copy of that response. Any other
response, such as a form with errors, means that the view is safe to run again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from hashlib import sha256
from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.shortcuts import render
from django.utils import timezone
from django.utils.text import normalize_newlines
from django.utils.translation import gettext as _

from api.request import Message, Receive, Send
from console.models import Submission
from runtime import keyring

# How long a repeat gets the first response. A later one is told that the form was already sent.
REPLAY_FOR = timedelta(seconds=30)
# How long a repeat waits for the first request, whose process may have died.
WAIT_FOR = timedelta(seconds=60)
POLL_S = 0.05

Application = Callable[[Message, Receive, Send], Awaitable[None]]


class StoredResponse(msgspec.Struct):
    status: int
    headers: dict[str, str]
    cookies: list[str]
    content: bytes


def shown_once(response: HttpResponse) -> HttpResponse:
    """Mark a page that shows what a form created, such as a key. Returns the same response."""
    response.is_shown_once = True  # type: ignore[attr-defined]
    return response


class SubmissionMiddleware:
    """It comes before the middleware that sets cookies, so that a copy has them too."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        request.was_already_sent = False
        if request.method != "POST" or settings.SESSION_COOKIE_NAME not in request.COOKIES:
            return self.get_response(request)
        request.POST = _with_plain_line_breaks(request.POST)
        # A token of another length is not masked, so it did not come from a page.
        if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
            return self.get_response(request)
        return self._run_once(request)

    def process_view(self, request: Any, *_view: Any) -> HttpResponse | None:
        if not request.was_already_sent:
            return None
        from console.site import site  # Its pages import this module.

        message = _("This form was already sent, so nothing was done again.")
        context = {**site.each_context(request), "title": _("Already sent"), "error": message}
        return render(request, "console/error.html", context)

    def _run_once(self, request: Any) -> HttpResponse:
        identity = _identity(request)
        key = keyring.current().digest(b"submission id", identity).hex()
        cipher = keyring.Keyring(keyring.current().digest(b"submission key", identity))
        while earlier := _claim(key):
            age = timezone.now() - earlier.updated_at
            if age > (REPLAY_FOR if earlier.encrypted_response else WAIT_FOR):
                request.was_already_sent = True
                return self.get_response(request)
            if earlier.encrypted_response:
                return _decode(cipher.decrypt(earlier.encrypted_response))
            time.sleep(POLL_S)
        response, claimed = self.get_response(request), Submission.objects.filter(pk=key)
        if "Location" in response or getattr(response, "is_shown_once", False):
            encrypted = cipher.encrypt(_encode(response))
            claimed.update(encrypted_response=encrypted, updated_at=timezone.now())
            oldest = timezone.now() - timedelta(seconds=settings.SESSION_COOKIE_AGE)
            Submission.objects.filter(updated_at__lt=oldest).delete()
        else:
            claimed.delete()
        return response


def finishing_posts(application: Callable[..., Awaitable[None]]) -> Application:
    """Let a POST finish after its browser has left, as a browser does on a second click.

    Django would cancel the request, and lose the response of a view that still made its change.
    """

    async def finishing(scope: Message, receive: Receive, send: Send) -> None:
        has_body = False

        async def receive_body() -> Message:
            nonlocal has_body
            if has_body:
                await asyncio.Event().wait()  # Django cancels this once it has responded.
            message = await receive()
            has_body = not message.get("more_body")
            return message

        await application(scope, receive_body if scope["method"] == "POST" else receive, send)

    return finishing


def _with_plain_line_breaks(values: QueryDict) -> QueryDict:
    plain = QueryDict(mutable=True)
    for name, texts in values.lists():
        plain.setlist(name, [normalize_newlines(text) for text in texts])
    return plain


def _identity(request: HttpRequest) -> bytes:
    session = request.COOKIES[settings.SESSION_COOKIE_NAME]
    digest = sha256(repr([session, request.get_full_path(), *request.POST.lists()]).encode())
    for _name, files in request.FILES.lists():
        for file in files:
            for chunk in file.chunks():
                digest.update(chunk)
            file.seek(0)
    return digest.digest()


def _claim(key: str) -> Submission | None:
    """Record this request, and return None. If the same one came earlier, return its record."""
    record, is_first = Submission.objects.get_or_create({"updated_at": timezone.now()}, pk=key)
    return None if is_first else record


def _encode(response: HttpResponse) -> bytes:
    cookies = [cookie.OutputString() for cookie in response.cookies.values()]
    stored = StoredResponse(response.status_code, dict(response.items()), cookies, response.content)
    return msgspec.msgpack.encode(stored)


def _decode(data: bytes) -> HttpResponse:
    stored = msgspec.msgpack.decode(data, type=StoredResponse)
    response = HttpResponse(stored.content, status=stored.status, headers=stored.headers)
    for cookie in stored.cookies:
        response.cookies.load(cookie)
    return response
