"""The sidebar: each page's name, icon and place."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.contrib.auth.models import Group, User
from django.db.models import Model
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from accounts.connected.models import ConnectedAccount
from accounts.providers.models import IdentityProvider
from acl.models import Agent, Allowance, Grant, Hook, Key, Rule
from acl.sign_in.models import ClientConnection
from approvals.models import Ticket
from approvals.notifications.models import Channel
from audit.models import CallRecord, Event, VerificationRun
from gateway.models import Call
from gateway.remote_agents.models import Route
from registry.models import Capability, Connector, Secret

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Page:
    model: type[Model]
    title: "StrOrPromise"
    icon: str


SIDEBAR = {
    _("To do"): [Page(Ticket, _("Tickets"), "inbox"), Page(Call, _("Unknown outcomes"), "help")],
    _("Catalogue"): [
        Page(Connector, _("Connectors"), "cable"),
        Page(Capability, _("Capabilities"), "build"),
        Page(Route, _("Routes"), "alt_route"),
        Page(Secret, _("Secrets"), "lock"),
    ],
    _("Access"): [
        Page(Agent, _("Agents"), "smart_toy"),
        Page(Rule, _("Rules"), "rule"),
        Page(Hook, _("Hooks"), "webhook"),
        Page(Key, _("Keys"), "key"),
        Page(Grant, _("Temporary roles"), "timer"),
    ],
    _("People’s connections"): [
        Page(ClientConnection, _("Clients"), "devices"),
        Page(ConnectedAccount, _("Accounts"), "link"),
        Page(Allowance, _("Allowances"), "handshake"),
    ],
    _("Audit"): [
        Page(CallRecord, _("Call log"), "receipt_long"),
        Page(Event, _("Event log"), "history"),
        Page(VerificationRun, _("Seals"), "verified"),
    ],
    _("Console"): [
        Page(Channel, _("Channels"), "notifications"),
        Page(User, _("People"), "person"),
        Page(Group, _("Groups"), "group"),
        Page(IdentityProvider, _("Identity providers"), "badge"),
    ],
}


def url_of(model: type[Model], view: str = "changelist", *args: object) -> str:
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)


def title_of(url: str) -> "StrOrPromise | None":
    pages = (page for pages in SIDEBAR.values() for page in pages)
    return next((page.title for page in pages if url_of(page.model) == url), None)
