"""What the page of one call in the log shows: its facts, its history and its request."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from acl.callers import CLIENT_PREFIX
from acl.models import Grant
from acl.sign_in.models import ClientConnection
from audit.masking import MASK, is_masked, mask_text
from audit.models import CallRecord, Event, Log
from connectors.http.operations import PLACEHOLDER
from console.display import as_json, badge, link, user_of, visible
from console.navigation import url_of
from gateway.simulation.rights import may_see_overview
from registry.models import Capability, Connector
from runtime.actors import Actor

# Proxies refuse a much longer address.
_MAX_LINKED_ARGUMENTS = 4000
# A long word with a digit, which in a configured address may be a webhook's or a bot's token.
_PERHAPS_TOKEN = re.compile(r"(?<![^/])(?=[^/{}]*\d)[^/{}]{16,}(?![^/])")
_DECISIONS = {
    "ticket.approve": _("{person} approved it"),
    "ticket.reject": _("{person} rejected it"),
    "ticket.cancel": _("{person} cancelled its ticket"),
}


@dataclass(frozen=True)
class Step:
    time: datetime
    text: str
    comment: str = ""


def facts(call: Any, actor: Actor) -> dict[Any, Any]:
    """`call` is one of the rows that `current_calls` gives."""
    request = upstream_request(call)
    return {
        _("Time"): call.timestamp,
        _("Error code"): call.error_code,
        _("Agent"): filter_link(CallRecord, "agent", call.agent_name),
        _("User"): call.user_id and _user_link(call),
        **_sign_in_facts(call),
        _("Tenant"): call.tenant and visible(call.tenant),
        _("Capability"): filter_link(CallRecord, "capability", call.tool_name),
        _("Version"): call.version,
        _("Connector"): filter_link(CallRecord, "connector", call.connector),
        _("Request to the upstream"): request and format_html("<code>{}</code>", visible(request)),
        _("Upstream’s status"): call.upstream_status,
        _("Arguments, masked"): None if call.input_args is None else as_json(call.input_args),
        _("Result, masked"): call.output_summary and visible(call.output_summary),
        _("Rule"): call.rule and visible(call.rule),
        _("Temporary roles at the time"): _temporary_roles(call, actor),
        _("Narrowed by"): as_json(call.narrowing) if call.narrowing else None,
        _("Approvers"): ", ".join(call.approvers),
        _("Rejected by"): call.rejected_by,
        _("Settled by"): call.settled_by,
        _("Attempts"): call.attempts,
        _("Took"): _("%d ms") % call.duration_ms,
        _("Cost"): f"{call.current_cost:g}",
        _("Call"): filter_link(CallRecord, "id", call.call_id),
        _("Parent call"): filter_link(CallRecord, "id", call.parent_call_id),
        _("Trace"): link(trace_url(call), call.trace_id),
        _("Session"): call.session_id and visible(call.session_id),
        _("Labels of the session"): ", ".join(call.session_labels or ()),
        _("Labels of the data"): ", ".join(call.data_labels or ()),
        _("Session's timeline"): call.session_key and link(session_url(call), _("Timeline")),
        _("Interface"): call.door,
        _("Key"): call.key_id,
        _("Digest of the arguments"): call.args_digest,
    }


def history(rows: list[CallRecord], actor: Actor) -> list[Step]:
    """A call's rows and its decisions. Only those who may read the event log see comments."""
    steps = []
    for row in rows:
        settled = _("Settled by %s") % row.settled_by if row.settled_by else ""
        text = format_html("{} {} {}", badge(row.status), row.error_code, settled)
        steps.append(Step(row.timestamp + timedelta(milliseconds=row.duration_ms), text))
    for event in Event.objects.filter(subject=str(rows[0].call_id), action__in=list(_DECISIONS)):
        text = format_html(str(_DECISIONS[event.action]), person=visible(event.actor))
        comment = event.details.get("comment", "") if actor.may("view", Event) else ""
        steps.append(Step(event.timestamp, text, comment))
    return sorted(steps, key=attrgetter("time"))


def upstream_request(call: CallRecord) -> str:
    """The method and path of an HTTP call that was tried, with its masked arguments in the path.

    They come from the configuration of that time, so that no call pays to record them.
    """
    if not call.attempts:
        return ""
    capability = _entry_at(Capability, call.tool_name, call.timestamp)
    connector = _entry_at(Connector, call.connector, call.timestamp)
    if not ("endpoint" in capability and "base_url" in connector):
        return ""

    def filled(placeholder: re.Match[str]) -> str:
        value = call.input_args.get(placeholder[1]) if isinstance(call.input_args, dict) else None
        if is_masked(value):
            return MASK
        return quote(str(value), safe="") if type(value) in (str, int) else placeholder[0]

    # The host and the query are left out, since either may hold a credential.
    path = urlsplit(connector["base_url"]).path.rstrip("/") + capability["endpoint"].split("?")[0]
    path = PLACEHOLDER.sub(filled, mask_text(_PERHAPS_TOKEN.sub(MASK, path)))
    return f"{capability.get('method', 'GET')} {path or '/'}"


def explain_url(call: CallRecord, actor: Actor) -> str:
    """The page Explain, filled in from a call. It is empty for someone who may not open it."""
    if not may_see_overview(actor):
        return ""
    narrowing, arguments = call.narrowing or {}, json.dumps(call.input_args, ensure_ascii=False)
    query = {
        "agent": call.agent_name,
        "capability": call.tool_name,
        "role": narrowing.get("role"),
        "labels": ", ".join(call.session_labels or ()),
    }
    if sign_in_of(call):
        query["person"] = call.user_id
    else:
        query |= {"user": narrowing.get("user"), "tenant": call.tenant}
        query["session_id"] = call.session_id
    if call.input_args and len(quote(arguments)) <= _MAX_LINKED_ARGUMENTS:
        query["arguments"] = arguments
    return f"{reverse('admin:policy_explain')}?{urlencode({k: v for k, v in query.items() if v})}"


def filter_link(log: Log, name: str, value: object) -> str:
    """A link to the rows that share this value."""
    return link(f"{url_of(log)}?{urlencode({name: value})}", value) if value else ""


def trace_url(call: CallRecord) -> str:
    return f"{url_of(CallRecord, 'trace')}?{urlencode({'id': call.trace_id})}"


def session_url(call: CallRecord) -> str:
    return f"{url_of(CallRecord, 'session')}?{urlencode({'key': call.session_key})}"


def sign_in_of(call: CallRecord) -> dict[str, Any] | None:
    return call.narrowing.get("sign_in") if call.narrowing else None


def _user_link(call: CallRecord) -> str:
    url = f"{url_of(CallRecord)}?{urlencode({'user': call.user_id})}"
    return format_html('<a class="link" href="{}">{}</a>', url, user_of(call))


def _entry_at(model: type[Capability | Connector], name: str, moment: datetime) -> dict[str, Any]:
    """An object's entry as it then was. It is empty if the event log no longer has it."""
    if unchanged := model.objects.filter(name=name, updated_at__lte=moment).first():
        return unchanged.entry()
    actions = [f"{model._meta.model_name}.{verb}" for verb in ("create", "update")]
    saved = Event.objects.filter(subject=name, action__in=actions, timestamp__lte=moment)
    return saved.order_by("timestamp").values_list("details__after", flat=True).last() or {}


def _temporary_roles(call: CallRecord, actor: Actor) -> str:
    grants = Grant.objects.filter(
        agent__name=call.agent_name,
        session_id__in=["", call.session_id],
        granted_at__lte=call.timestamp,
        expires_at__gt=call.timestamp,
    )
    if not (actor.may("view", Grant) or actor.may("view", Event)):
        return ", ".join(sorted({grant.role for grant in grants}))
    line = _("%(role)s, granted by %(granted_by)s: %(reason)s")
    return format_html_join("", "<p>{}</p>", ([visible(line % vars(one))] for one in grants))


def _sign_in_facts(call: CallRecord) -> dict[Any, Any]:
    if not (sign_in := sign_in_of(call)):
        return {}
    client_id, is_own = sign_in["connection"], call.key_id.startswith(CLIENT_PREFIX)
    query = urlencode({"user": call.user_id, "client": client_id})
    return {
        _("Signed in"): _("Yes") if is_own else _("Yes, at the start of a chain of agents"),
        _("Connected client"): link(f"{url_of(CallRecord)}?{query}", client_id),
        _("Client’s name, not verified"): _client_name(call.user_id, client_id),
        _("Groups at the time"): visible(", ".join(sign_in.get("groups", ()))),
    }


def _client_name(username: str, connection_id: str) -> str | None:
    """A connection that has ended has no row, but the event log still has its client's name."""
    connections = ClientConnection.objects.filter(pk=connection_id)
    events = Event.objects.filter(subject=username, details__connection=connection_id)
    name = (
        connections.values_list("client_name", flat=True).first()
        or events.values_list("details__client_name", flat=True).first()
    )
    return name and visible(name)
