"""People and groups, which only superusers manage."""

import time
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import Group, Permission, User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from accounts import groups, people, second_factors, tokens
from accounts.providers.actions import link, unlink
from accounts.providers.models import IdentityProvider, identity_of, valid_until
from accounts.team_rights import Right
from console.display import badge
from console.forms.base import ConsoleForm, Section, password_field
from console.navigation import title_of, url_of
from console.pages.base import ConsoleAdmin, actor_of, posted
from registry.actions import config_transaction
from registry.models import Connector

MEMBERS_SHOWN = 50

RIGHTS = {
    Right.READ: (_("May read"), _("Their capabilities, calls and tickets, and secrets' names.")),
    Right.MANAGE: (_("May manage"), _("Also change those, and settle unknown outcomes.")),
    Right.APPROVE: (_("May approve"), _("Also decide their tickets that name no group.")),
    Right.TRY: (_("May try"), _("Also call their capabilities from the console, as an agent.")),
}

# The label of a permission, by the verb that starts its codename.
PERMISSIONS = {
    "view": _("%(things)s: see"),
    "add": _("%(things)s: add"),
    "change": _("%(things)s: change"),
    "delete": _("%(things)s: delete"),
    "decide": _("%(things)s: decide those that name no group"),
    "resolve": _("%(things)s: settle"),
    "try": _("%(things)s: try their capabilities"),
}


class PersonForm(ConsoleForm):
    name = forms.CharField(label=_("Name"))
    email = forms.EmailField(
        label=_("Mail address"),
        required=False,
        help_text=_("Nobody approves a call made for their own name or address."),
    )
    password = password_field(label=_("Password"))
    groups = forms.MultipleChoiceField(
        label=_("Groups"),
        required=False,
        choices=lambda: [(name, name) for name in groups.names()],
        widget=forms.CheckboxSelectMultiple,
    )
    superuser = forms.BooleanField(
        label=_("Superuser"), required=False, help_text=_("May do everything, and manage people.")
    )


class ExistingPersonForm(PersonForm):
    version = forms.CharField(widget=forms.HiddenInput)
    name = forms.CharField(label=_("Name"), disabled=True)
    password = password_field(
        label=_("New password"), required=False, help_text=_("Leave it blank to keep the old one.")
    )
    active = forms.BooleanField(
        label=_("Active"), required=False, help_text=_("Untick this when the person leaves.")
    )


class LinkForm(ConsoleForm):
    provider = forms.ModelChoiceField(
        IdentityProvider.objects.all(), label=_("Identity provider"), empty_label=None
    )
    subject = forms.CharField(
        label=_("Subject at the provider"),
        help_text=_(
            "The provider's id for the person. If they have already logged in, it is on the page "
            "of the account that they got, which will be deactivated."
        ),
    )


def _page_title(permission: Permission) -> str:
    model: Any = permission.content_type.model_class()
    return str(title_of(url_of(model)))


class PermissionsField(forms.ModelMultipleChoiceField):  # type: ignore[type-arg]
    def label_from_instance(self, obj: Permission) -> str:
        return str(PERMISSIONS[obj.codename.partition("_")[0]] % {"things": _page_title(obj)})


class GroupForm(ConsoleForm):
    version = forms.CharField(widget=forms.HiddenInput, required=False)
    name = forms.CharField(
        label=_("Name"), help_text=_("Members decide the tickets of capabilities that name it.")
    )
    second_factor = forms.BooleanField(
        label=_("Require a second factor"),
        required=False,
        help_text=_("Members who have a password must add an authenticator app or a passkey."),
    )
    permissions = PermissionsField(
        groups.grantable(),
        label=_("Permissions"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=_("These hold on every connector, whichever team it belongs to."),
    )

    def __init__(self, data: Any, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial)
        choices = [(name, name) for name in Connector.objects.values_list("name", flat=True)]
        for right, (_title, help_text) in RIGHTS.items():
            self.fields[right] = forms.MultipleChoiceField(
                label=_("Connectors"),
                help_text=help_text,
                choices=choices,
                required=False,
                widget=forms.CheckboxSelectMultiple,
            )

    def sections(self) -> list[Section]:
        folded = (
            Section(str(title), [("", [self[right]])], ", ".join(self.initial.get(right, ())))
            for right, (title, _help_text) in RIGHTS.items()
        )
        held = ", ".join(dict.fromkeys(map(_page_title, self.initial.get("permissions", ()))))
        everywhere = Section(str(_("May everywhere")), [("", [self["permissions"]])], held)
        return [Section("", [("", [self["name"], self["second_factor"]])]), *folded, everywhere]


class PersonAdmin(ConsoleAdmin):
    # A name in the audit log must never come to mean someone else.
    disabled_verbs = ("delete",)
    list_display = ["username", "email", "member_of", "provider", "state", "last_login"]
    list_filter = ["is_active", "is_superuser", "groups"]
    ordering = ["username"]
    search_fields = ["username", "email", "identity__subject"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        people = super().get_queryset(request)
        return people.select_related("identity__provider").prefetch_related("groups")

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = PersonForm(posted(request))

        def save() -> HttpResponse:
            person = people.create_person(**form.cleaned_data, actor=actor_of(request))
            return self.done(request, _("Added %s.") % person)

        return self.form_page(request, form, save, title=_("Add a person"))

    def object_page(self, request: HttpRequest, obj: User) -> HttpResponse:
        if "unlink" in request.POST:
            unlink(obj, actor=actor_of(request))
            return self.done(request, _("Saved %s.") % obj, obj)
        if "remove_factors" in request.POST:
            second_factors.remove_all(obj, actor=actor_of(request))
            return self.done(request, _("Saved %s.") % obj, obj)
        if "token" in request.POST:
            for token in obj.tokens.all():
                if token.pk == request.POST["token"]:
                    tokens.revoke_token(token, actor=actor_of(request))
            return self.done(request, str(_("That token is revoked.")), obj)
        if "unlock" in request.POST:
            people.lift_lockout(obj, actor=actor_of(request))
            return self.done(request, _("%s can log in again.") % obj, obj)
        initial = people.describe(obj) | {"version": people.version_of(obj)}
        form = ExistingPersonForm(posted(request), initial=initial)

        def save() -> HttpResponse:
            person = people.change_person(**form.cleaned_data, actor=actor_of(request))
            update_session_auth_hash(request, person)
            return self.done(request, _("Saved %s.") % person)

        logins = {
            "identity": identity_of(obj),
            "is_paused": valid_until(obj) <= time.time(),
            "has_providers": IdentityProvider.objects.exists(),
            "factors": second_factors.factors_of(obj).count(),
            "tokens": tokens.tokens_of(obj),
            "lockouts": people.lockouts_of(obj),
        }
        return self.form_page(request, form, save, obj, "person", **logins)

    def get_urls(self) -> list[URLPattern]:
        return [self.object_url("link", self.link_page), *super().get_urls()]

    def link_page(self, request: HttpRequest, obj: User) -> HttpResponse:
        form = LinkForm(posted(request))

        def save() -> HttpResponse:
            link(obj, **form.cleaned_data, actor=actor_of(request))
            return self.done(request, _("Saved %s.") % obj, obj)

        return self.form_page(request, form, save, obj)

    @admin.display(description=_("Provider"))
    def provider(self, person: User) -> str:
        identity = identity_of(person)
        return str(identity.provider or identity.issuer) if identity else ""

    @admin.display(description=_("Groups"))
    def member_of(self, person: User) -> str:
        superuser = [str(_("superuser"))] if person.is_superuser else []
        return ", ".join(superuser + people.describe(person)["groups"])

    @admin.display(description=_("State"), ordering="is_active")
    def state(self, person: User) -> str:
        return badge("active" if person.is_active else "inactive")


class GroupAdmin(ConsoleAdmin):
    list_display = ["name", "members"]
    ordering = ["name"]
    search_fields = ["name"]
    actions = None

    def has_delete_permission(self, request: HttpRequest, obj: Group | None = None) -> bool:
        return super().has_delete_permission(request) and not (obj and obj.name in groups.BUILT_IN)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("user_set")

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = GroupForm(posted(request))
        return self.form_page(request, form, lambda: self._save(request, form, None))

    def object_page(self, request: HttpRequest, obj: Group) -> HttpResponse:
        permissions = list(groups.grantable().filter(group=obj))
        initial: dict[str, Any] = {"name": obj.name, "permissions": permissions}
        held = {str(right): names for right, names in groups.rights_of(obj).items()}
        initial["second_factor"] = groups.requires_second_factor(obj)
        initial["version"] = groups.version_of(obj)
        form = GroupForm(posted(request), initial=initial | held)
        form.fields["name"].disabled = True
        members = obj.user_set.order_by("username")
        return self.form_page(
            request,
            form,
            lambda: self._save(request, form, obj),
            obj,
            "group",
            members=members[:MEMBERS_SHOWN],
            member_count=members.count(),
        )

    def _save(self, request: HttpRequest, form: GroupForm, group: Group | None) -> HttpResponse:
        data, actor = form.cleaned_data, actor_of(request)
        message = _("Saved %s.") if group else _("Added %s.")
        version = data["version"] if group else None
        with config_transaction():
            group = group or groups.create_group(data["name"], data["permissions"], actor=actor)
            groups.change_group(
                group,
                data["permissions"],
                {right: data[right] for right in RIGHTS},
                second_factor=data["second_factor"],
                actor=actor,
                version=version,
            )
        return self.done(request, message % group)

    def delete_model(self, request: HttpRequest, obj: Group) -> None:
        groups.remove_group(obj, actor=actor_of(request))

    @admin.display(description=_("Members"))
    def members(self, group: Group) -> str:
        names = sorted(person.username for person in group.user_set.all())
        return Truncator(", ".join(names)).chars(120)
