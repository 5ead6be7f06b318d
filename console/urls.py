"""The console's URLs. Pages are registered here, so that workers never import them."""

from django.contrib.auth.models import Group, User
from django.urls import path
from django.views.i18n import set_language

from accounts.connected.models import ConnectedAccount
from accounts.providers.models import IdentityProvider
from acl.models import Agent, Allowance, Grant, Hook, Key, Rule
from acl.sign_in.models import ClientConnection
from approvals.models import Ticket
from approvals.notifications.models import Channel
from audit.models import CallRecord, Event, VerificationRun
from console.pages import (
    access,
    capabilities,
    connections,
    connectors,
    grants,
    keys,
    logs,
    people,
    secrets,
    tickets,
    unknown_outcomes,
)
from console.pages.channels import ChannelAdmin
from console.pages.hooks import HookAdmin
from console.pages.providers import ProviderAdmin
from console.pages.routes import RouteAdmin
from console.pages.verification import VerificationAdmin
from console.site import site
from gateway.models import Call
from gateway.remote_agents.models import Route
from registry.models import Capability, Connector, Secret

site.register(Ticket, tickets.TicketAdmin)
site.register(Call, unknown_outcomes.UnknownOutcomeAdmin)
site.register(Connector, connectors.ConnectorAdmin)
site.register(Capability, capabilities.CapabilityAdmin)
site.register(Route, RouteAdmin)
site.register(Secret, secrets.SecretAdmin)
site.register(Agent, access.AgentAdmin)
site.register(Rule, access.RuleAdmin)
site.register(Hook, HookAdmin)
site.register(Key, keys.KeyAdmin)
site.register(Grant, grants.GrantAdmin)
site.register(ClientConnection, connections.ClientAdmin)
site.register(ConnectedAccount, connections.AccountAdmin)
site.register(Allowance, connections.AllowanceAdmin)
site.register(CallRecord, logs.CallLogAdmin)
site.register(Event, logs.EventLogAdmin)
site.register(VerificationRun, VerificationAdmin)
site.register(Channel, ChannelAdmin)
site.register(User, people.PersonAdmin)
site.register(Group, people.GroupAdmin)
site.register(IdentityProvider, ProviderAdmin)

urlpatterns = [path("language/", set_language, name="set_language"), path("", site.urls)]
