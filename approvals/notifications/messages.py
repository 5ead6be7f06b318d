"""The text of a notification, escaped so that an agent cannot add a mention, a link or a line."""

import json
import re
from dataclasses import dataclass
from urllib.parse import urlencode

from django.conf import settings

from approvals.notifications.models import Notification
from approvals.notifications.triggers import QUIET_PERIOD

MAX_VALUE = 200
_CUT = "… (cut short)"
_MARKUP = str.maketrans("<>&@`", "＜＞＆＠｀")
# What makes a chat or mail client see a link: a scheme, a host name, an IP address.
_LINKING = re.compile(r":(?=//)|(?<=\w)\.(?=[^\W\d]|\d+\.\d)")
_TITLES = {
    "ticket": "Approval needed: {agent} asks to run {capability}",
    "reminder": "Expires soon: {agent} still asks to run {capability}",
    "unknown_outcome": "Outcome unknown: {agent} ran {capability}, and it may have taken effect",
    "breaker_open": "Breaker open: the connector {connector} keeps failing",
    "chain_cut_off": "Chain cut off: the calls of {agent} may be in a loop",
    "test": "Test: the channel {channel} works",
}


@dataclass(frozen=True)
class Message:
    title: str
    details: str
    link: str

    def text(self, max_bytes: int) -> str:
        """Only the details are ever cut, so the link always arrives."""
        room = max_bytes - len(f"{self.title}\n{_CUT}\n{self.link}".encode())
        details = self.details.encode()
        fitted = details[: max(room, 0)].decode(errors="ignore") + _CUT * (len(details) > room)
        return "\n".join(filter(None, (self.title, fitted, self.link)))


def build_message(notification: Notification) -> Message:
    title = "[Agent-Reach] " + _TITLES[notification.topic].format_map(notification.data)
    link = f"{settings.REACH_PUBLIC_URL}/admin/{_console_path(notification)}"
    return Message(title, "\n".join(_details(notification)), link)


def escape_value(value: object) -> str:
    """The value as one line of JSON, with invisible characters, markup and links escaped."""
    text = json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= MAX_VALUE else text[:MAX_VALUE] + _CUT
    text = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    return _LINKING.sub(r"[\g<0>]", text.translate(_MARKUP)).replace("](", "] (")


def _details(notification: Notification) -> list[str]:
    data = notification.data
    if notification.topic == "test":
        return []
    if notification.ticket_id is None:
        return [f"This alert is not repeated for {QUIET_PERIOD.seconds // 60} minutes."]
    unverified = "" if data["user_verified"] else " (so the agent says)"
    arguments = data["arguments"] or {}
    named = arguments if isinstance(arguments, dict) else {"arguments": arguments}
    # One that release 0.1.0 queued has its only requirement at the top level.
    needs = [
        f"{one['quorum']} of {', '.join(one['groups'])}" for one in data.get("requirements", [data])
    ]
    return [
        f"Needs: {' and '.join(dict.fromkeys(needs))}, by {data['expires_at']}",
        *([f"For{unverified}: {escape_value(data['user'])}"] if data["user"] else []),
        "Arguments, masked:" if named else "No arguments.",
        *(f"  {escape_value(name)}: {escape_value(value)}" for name, value in named.items()),
    ]


def _console_path(notification: Notification) -> str:
    match notification.topic:
        case "ticket" | "reminder":
            return f"approvals/ticket/{notification.ticket_id}/change/"
        case "unknown_outcome":
            return "gateway/call/"
        case "breaker_open":
            return f"audit/callrecord/?{urlencode({'connector': notification.subject})}"
        case "chain_cut_off":
            return f"audit/callrecord/?{urlencode({'id': notification.data['call_id']})}"
    return f"notices/channel/{notification.channel_id}/change/"
