"""Renders values as safe HTML, and makes invisible characters visible."""

import json
import re
import unicodedata
from itertools import groupby
from typing import Any

from django.template.loader import render_to_string
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext
from yarl import URL

from audit.models import CallRecord
from gateway.invocation import TRIAL
from registry.models import Connector

_BEYOND_ASCII = re.compile(r"[^\x20-\x7e\n]+")
# Python calls these printable, but they are invisible: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_TONES = {
    "success": ("ok", "succeeded", "approved", "active", "on"),
    "danger": ("error", "failed", "rejected"),
    "warning": ("unknown", "open", "awaiting_approval", "write"),
    "info": ("queued", "running", "replayed", "idempotent_write"),
    "": ("off", "inactive", "ended", "expired", "cancelled", "revoked", "read", "sent", "sending"),
}
# Every state and outcome that a badge may show.
WORDS = [word for words in _TONES.values() for word in words]


def visible(value: object) -> SafeString:
    """Text in which every invisible or direction-changing character is shown by its number."""
    marked = _BEYOND_ASCII.sub(lambda run: _mark_hidden(run[0]), escape(str(value)))
    return format_html('<bdi class="exact">{}</bdi>', mark_safe(marked))


def as_json(value: Any) -> SafeString:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return format_html("<code>{}</code>", visible(text))


def badge(word: str) -> SafeString:
    tone = next((tone for tone, words in _TONES.items() if word in words), "")
    label = {"text": gettext(word.replace("_", " ")), "type": tone}
    return render_to_string("unfold/helpers/label.html", label)


def link(url: str, text: object) -> SafeString:
    return format_html('<a class="link" href="{}">{}</a>', url, visible(text))


def user_name(name: str, verified: bool) -> SafeString:
    """The user for whom a call is made. A name that only the agent gave is marked as such."""
    if verified or not name:
        return visible(name)
    return format_html(
        '{} <span class="quiet small unverified" title="{}">{}</span>',
        visible(name),
        gettext("The agent gave this name, and nothing has checked it."),
        gettext("(not verified)"),
    )


def is_verified(record: CallRecord) -> bool:
    """A trial's user has logged in. Rows of release 0.1.0 have no `user_verified`."""
    return record.user_verified or record.door == TRIAL or "user" in (record.narrowing or ())


def user_of(record: CallRecord) -> SafeString:
    return user_name(record.user_id, is_verified(record))


def host_of(connector: Connector) -> str:
    """The host that a connector sends to. It is empty for a program on the gateway's own host."""
    address = connector.settings.get("url") or connector.settings.get("base_url")
    return URL(address).raw_authority.rpartition("@")[2] if address else ""


def _is_hidden(character: str) -> bool:
    return not character.isprintable() or _BLANK.match(character) is not None


def _mark_hidden(run: str) -> str:
    parts = []
    for hidden, group in groupby(run, _is_hidden):
        characters = list(group)
        if hidden:
            numbers = " ".join(f"U+{ord(character):04X}" for character in characters)
            parts.append(f'<mark title="{unicodedata.name(characters[0], "")}">{numbers}</mark>')
        else:
            parts += characters
    return "".join(parts)
