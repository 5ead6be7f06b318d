"""The limits on console requests run on the event loop, where every call would wait for them."""

import asyncio

from django.conf import settings
from django.test import override_settings
from django.urls import reverse

from api.request import LazyRequest
from console.request_limits import RequestLimits
from tests.harness.event_loop import in_event_loop


@in_event_loop
async def test_a_form_reaches_django_without_the_views_being_imported(gateway):
    reached = []

    async def django(scope, *_):
        reached.append(scope["path"])

    received = asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": b"", "more_body": False})
    path = reverse("login:password")
    scope = {"method": "POST", "path": path, "client": None, "query_string": b"", "headers": []}
    with override_settings(ROOT_URLCONF="no_such_module"):
        await RequestLimits(django)(LazyRequest(scope, received.get), None)
    assert reached == [path] == [settings.LOGIN_URL]
