"""`/me/`: what a person has connected, the calls made through it, and what waits for them."""

from typing import Any, cast

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from accounts.connected.actions import disconnect
from accounts.memberships import groups_of_blocking
from accounts.tokens import revoke_token, tokens_of
from acl.allowances import end_allowance
from acl.callers import CLIENT_PREFIX, Caller, CompiledAgent, SignIn, TokenRestrictions
from acl.sign_in.actions import agents_for, end_connection
from console.me import calls
from console.me.base import person_page, render_page
from console.pages.base import actor_of, current_config
from console.pages.connections import is_usable, mcp_url
from gateway.checks.actions import clear_labels, conversation_of, labels_of
from gateway.checks.visibility import visible_capabilities
from gateway.queues import tickets_to_confirm
from gateway.snapshot import Snapshot


@person_page
def page(request: HttpRequest) -> HttpResponse:
    person = cast(User, request.user)
    if request.method == "POST":
        _end(request, person)
        _clear(request, person)
        return redirect("me:home")
    config, groups = current_config(), groups_of_blocking(person.username) or ()
    agents = agents_for(config.policy, person)
    clients = list(person.client_connections.select_related("agent"))
    accounts = {
        one: is_usable(one) for one in person.connected_accounts.select_related("connector")
    }
    connected = {account.connector.name for account, usable in accounts.items() if usable}
    connectable = _personal_connectors(config, agents, person.username, groups)
    client_names = {CLIENT_PREFIX + one.id: one.client_name for one in clients}
    return render_page(
        request,
        "home",
        _("Your connections"),
        url=mcp_url(),
        agent_ids={agent.id for agent in agents},
        clients=clients,
        accounts=accounts.items(),
        connectable=sorted(connectable - connected),
        allowances=person.allowances.select_related("agent", "connector"),
        tokens=tokens_of(person),
        tickets=tickets_to_confirm(actor_of(request)),
        sessions=_sessions(person, config, client_names),
        **_calls(request, person, client_names),
    )


def _end(request: HttpRequest, person: User) -> None:
    """End the row that the button names. A second click finds none, and gets the same answer."""
    kinds: dict[str, tuple[Any, Any, str]] = {
        "client": (person.client_connections, end_connection, _("That client is disconnected.")),
        "account": (person.connected_accounts, disconnect, _("That account is disconnected.")),
        "allowance": (person.allowances, end_allowance, _("That allowance has ended.")),
        "token": (person.tokens, revoke_token, _("That token is revoked.")),
    }
    for kind, (rows, end, message) in kinds.items():
        if kind in request.POST:
            for row in rows.all():
                if str(row.pk) == request.POST[kind]:
                    end(row, actor=actor_of(request))
            messages.success(request, message)


def _clear(request: HttpRequest, person: User) -> None:
    if key := request.POST.get("session"):
        if any(row.session_key == key for row in labels_of(person)):
            clear_labels(key, actor=actor_of(request))
        messages.success(request, _("That session has no labels now."))


def _sessions(person: User, config: Snapshot, client_names: dict[str, str]) -> list[dict[str, Any]]:
    """The person's sessions that have labels, the newest first."""
    agent_names = {agent.id: agent.name for agent in config.policy.agents.values()}
    sessions: dict[str, dict[str, Any]] = {}
    for row in labels_of(person):
        name = client_names.get(row.session_id) or agent_names.get(row.agent_id, "")
        first = {"name": name, "is_client": row.session_id in client_names, "row": row}
        session = sessions.setdefault(conversation_of(row), first | {"labels": []})
        if row.label not in (one.label for one in session["labels"]):
            session["labels"].append(row)
    return list(reversed(sessions.values()))


def _personal_connectors(
    config: Snapshot, agents: list[CompiledAgent], username: str, groups: tuple[str, ...]
) -> set[str]:
    """The connectors that need the person's own account, among those that their agents reach."""
    restrictions = TokenRestrictions(user=username, sign_in=SignIn("", groups))
    callers = (Caller(agent, CLIENT_PREFIX, restrictions) for agent in agents)
    reached = {
        tool.connector for caller in callers for tool in visible_capabilities(config, caller)
    }
    return {one.name for one in reached if (auth := one.spec.account_auth()) and not auth.shared}


def _calls(request: HttpRequest, person: User, client_names: dict[str, str]) -> dict[str, Any]:
    try:
        until = forms.DateTimeField(required=False).clean(request.GET.get("until"))
    except forms.ValidationError:
        raise BadRequest("'until' is not a time.") from None
    records, older = calls.latest(person, until)
    return {
        "calls": [(record, client_names.get(record.key_id)) for record in records],
        "older": older and older.isoformat(),
        "until": until,
    }
