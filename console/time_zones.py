"""Showing and reading times in the time zone of the person's browser."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from audit.filters import TimeField

# The script time_zone.js sets this cookie.
COOKIE = "time_zone"

View = Callable[[HttpRequest], HttpResponse]

_known_zones = cache(available_timezones)


def middleware(view: View) -> View:
    def in_own_zone(request: HttpRequest) -> HttpResponse:
        zone = request.COOKIES.get(COOKIE)
        with timezone.override(zone if zone and zone in _known_zones() else None):
            return view(request)

    return in_own_zone


class LocalTimeInput(forms.TextInput):
    """A date and a time, with the name of the time zone under them."""

    input_type = "datetime-local"

    def format_value(self, value: Any) -> str | None:
        """Drop the offset, because a browser clears a time that has one."""
        with suppress(forms.ValidationError, OverflowError):
            if moment := TimeField().to_python(value):
                value = timezone.make_naive(moment).isoformat(timespec="seconds")
        return str(value) if value else None

    def render(self, *args: Any, **kwargs: Any) -> SafeString:
        field, zone = super().render(*args, **kwargs), timezone.get_current_timezone_name()
        return format_html('{}<p class="quiet small">{}</p>', field, zone)
