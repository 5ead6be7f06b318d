"""Everyone's connected clients, accounts and allowances, which an administrator may end."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.conf import settings
from django.contrib import admin, messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from accounts.connected.actions import disconnect
from accounts.connected.models import ConnectedAccount
from acl.allowances import end_allowance
from acl.models import Allowance
from acl.sign_in.actions import end_connection
from acl.sign_in.models import ClientConnection
from console.display import badge, visible
from console.pages.base import ConsoleAdmin, actor_of


def mcp_url() -> str:
    return f"{settings.REACH_PUBLIC_URL}/mcp"


def is_usable(account: ConnectedAccount) -> bool:
    """Whether calls still go out with this account. An edit of its connector can stop that."""
    spec = account.connector.spec()
    auth, is_shared = spec.account_auth(), account.person_id is None
    return bool(auth and auth.shared == is_shared and spec.origin() == account.origin)


class ConnectionAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")
    actions = ["end_chosen"]
    # The model whose `view` and `delete` permissions govern this page.
    rights_model: ClassVar[type[Model]]
    end: ClassVar[Callable[..., None]]

    def facts(self, obj: Any) -> dict[Any, Any]:
        raise NotImplementedError

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows: QuerySet[Any] = self.model._default_manager.all()
        return rows if self.has_view_permission(request) else rows.none()

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return actor_of(request).may("view", self.rights_model)

    def has_end_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).may("delete", self.rights_model)

    def may_post(self, request: HttpRequest, obj: Any) -> bool:
        return self.has_end_permission(request)

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if request.method == "POST":
            type(self).end(obj, actor=actor_of(request))
            return self.done(request, _("Ended %s.") % obj)
        return self.page(request, "facts", obj, facts=self.facts(obj), verb=_("End now"))

    @admin.action(description=_("End now"), permissions=["end"])
    def end_chosen(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        for obj in chosen:
            type(self).end(obj, actor=actor_of(request))
        messages.success(request, _("Ended %d.") % len(chosen))


class ClientAdmin(ConnectionAdmin):
    list_display = ["person", "client", "agent", "created_at", "last_used_at"]
    list_select_related = ["person", "agent"]
    search_fields = ["id", "person__username", "agent__name", "client_name"]
    rights_model = ClientConnection
    end = end_connection

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == "agent__id__exact"

    def facts(self, obj: ClientConnection) -> dict[Any, Any]:
        return {
            _("Person"): obj.person,
            _("Agent"): obj.agent,
            _("Client’s name, not verified"): visible(obj.client_name),
            _("Client ID"): visible(obj.client_id),
            _("Returns to"): visible(obj.redirect_host),
            _("Created"): obj.created_at,
            _("Last used"): obj.last_used_at or _("Never"),
        }

    @admin.display(description=_("Client’s name, not verified"), ordering="client_name")
    def client(self, connection: ClientConnection) -> str:
        return visible(Truncator(connection.client_name).chars(60))


class AccountAdmin(ConnectionAdmin):
    list_display = ["whose", "connector", "state", "connected_at"]
    list_select_related = ["person", "connector"]
    search_fields = ["person__username", "connector__name"]
    rights_model = ConnectedAccount
    end = disconnect

    def facts(self, obj: ConnectedAccount) -> dict[Any, Any]:
        return {
            _("Person"): self.whose(obj),
            _("Connector"): obj.connector,
            _("State"): self.state(obj),
            _("Connected by"): obj.connected_by,
            _("Connected at"): obj.connected_at,
        }

    @admin.display(description=_("Person"), ordering="person__username")
    def whose(self, account: ConnectedAccount) -> str:
        return str(account.person or _("Shared by all callers"))

    @admin.display(description=_("State"))
    def state(self, account: ConnectedAccount) -> str:
        return badge("active" if is_usable(account) else "inactive")


class AllowanceAdmin(ConnectionAdmin):
    list_display = ["person", "agent", "tenant", "connector", "created_at"]
    list_select_related = ["person", "agent", "connector"]
    search_fields = ["person__username", "agent__name", "connector__name", "tenant"]
    rights_model = ConnectedAccount
    end = end_allowance

    def facts(self, obj: Allowance) -> dict[Any, Any]:
        return {
            _("Person"): obj.person,
            _("Agent"): obj.agent,
            _("Tenant"): obj.tenant and visible(obj.tenant),
            _("Connector"): obj.connector,
            _("Created"): obj.created_at,
        }
