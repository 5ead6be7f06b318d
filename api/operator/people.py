"""`users/` and `groups/`.

A token sets no password, links no account and removes no second factor. Each of those would let
its holder log in, and so act without the token's scopes and make more tokens.
"""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib.auth.models import Group, User
from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts import groups, people
from accounts.models import Scope
from accounts.providers.models import identity_of
from accounts.team_rights import Right
from api.operator.base import StrictSerializer
from api.operator.errors import as_conflict
from api.operator.filters import ExactFilter, TrueOrFalse
from api.operator.viewsets import NamedResource
from registry.actions import config_transaction
from registry.models import Connector, no_connector
from runtime.actors import Forbidden
from runtime.errors import ConfigError, did_you_mean
from runtime.specs import MAX_NAME


def _names(**options: Any) -> serializers.ListField:
    return serializers.ListField(
        child=serializers.CharField(max_length=MAX_NAME), default=list, max_length=10_000, **options
    )


class UserFilter(ExactFilter):
    lookups = {"active": "is_active", "superuser": "is_superuser", "group": "groups__name"}

    active = TrueOrFalse()
    superuser = TrueOrFalse()
    group = forms.CharField(required=False)


class UserSerializer(StrictSerializer):
    name = serializers.CharField()
    email = serializers.CharField(default="", allow_blank=True)
    active = serializers.BooleanField(default=True)
    superuser = serializers.BooleanField(default=False)
    groups = _names()
    issuer = serializers.CharField(read_only=True, allow_null=True)
    subject = serializers.CharField(read_only=True, allow_null=True)
    last_login = serializers.DateTimeField(read_only=True, allow_null=True)

    def to_representation(self, instance: User) -> dict[str, Any]:
        identity = identity_of(instance)
        logins = {key: getattr(identity, key, None) for key in ("issuer", "subject")}
        logins["last_login"] = instance.last_login
        return super().to_representation(people.describe(instance) | logins)

    def to_internal_value(self, data: Any) -> Any:
        if "password" in data:
            advice = "Use the console, or `reach user recover` on the host."
            raise Forbidden(f"A token cannot set a password. {advice}", ("password",))
        return super().to_internal_value(data)


class Users(NamedResource):
    model = User
    scope = Scope.ADMIN
    serializer_class = UserSerializer
    ordering = "username"
    lookup_field = "username"
    filter_form = UserFilter
    search_fields = ["username", "email", "identity__subject"]

    def get_queryset(self) -> QuerySet[Any]:
        return super().get_queryset().select_related("identity").prefetch_related("groups")

    def version_of(self, row: User) -> str:
        return people.version_of(row)

    def create(self, request: Request) -> Response:
        """Add a person, who has no password yet."""
        terms = self.validated(UserSerializer)
        if not terms.pop("active"):
            raise ConfigError("A new person is active.", ("active",))
        return self.reply(people.create_person(**terms, password=None, actor=self.actor), 201)

    def update(self, request: Request, name: str) -> Response:
        """Replace a person's details. To end their access, set `active` to false."""
        with self.locked("change") as row:
            terms = self.validated(UserSerializer, data=self.replacement(people.describe(row)))
            return self.reply(people.change_person(**terms, password="", actor=self.actor))

    def partial_update(self, request: Request, name: str) -> Response:
        """Change some of a person's details."""
        return self.update(request, name)


class TeamRightsSerializer(StrictSerializer):
    """The connectors on which the group has each right."""

    read = _names()
    manage = _names()
    approve = _names()

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {"try": _names()}  # `try` is a keyword of Python.


class GroupSerializer(StrictSerializer):
    name = serializers.CharField()
    permissions = _names(help_text="They hold on every connector, such as view_capability.")
    connectors = TeamRightsSerializer(default=dict)
    second_factor = serializers.BooleanField(default=False)
    members = serializers.ListField(child=serializers.CharField(), read_only=True)

    def to_representation(self, instance: Group) -> dict[str, Any]:
        return groups.describe(instance)


class Groups(NamedResource):
    model = Group
    scope = Scope.ADMIN
    serializer_class = GroupSerializer
    search_fields = ["name"]
    # Each group takes a few queries.
    page_size = 20

    def version_of(self, row: Group) -> str:
        return groups.version_of(row)

    def create(self, request: Request) -> Response:
        """Add a group."""
        terms = self._terms(self.body, members=[])
        with config_transaction():
            group = groups.create_group(terms.pop("name"), (), actor=self.actor)
            groups.change_group(group, **terms, actor=self.actor)
        return self.reply(group, 201)

    def update(self, request: Request, name: str) -> Response:
        """Replace a group's permissions and rights. Members are changed with each person."""
        with self.locked("change") as group:
            current = groups.describe(group)
            terms = self._terms(self.replacement(current), current["members"])
            del terms["name"]
            groups.change_group(group, **terms, actor=self.actor)
            return self.reply(group)

    def partial_update(self, request: Request, name: str) -> Response:
        """Change some of a group's permissions and rights."""
        return self.update(request, name)

    def destroy(self, request: Request, name: str) -> Response:
        """Delete a group that is not built in."""
        with self.locked("delete") as group, as_conflict():
            groups.remove_group(group, actor=self.actor)
        return self.reply(None, 204)

    def _terms(self, body: Mapping[str, Any], members: list[str]) -> dict[str, Any]:
        if body.get("members", members) != members:
            raise ConfigError("Change 'groups' of each person, under users/.", ("members",))
        terms = self.validated(GroupSerializer, data=body)
        grantable = {one.codename: one for one in groups.grantable()}
        for codename in set(terms["permissions"]) - grantable.keys():
            fix = did_you_mean(codename, grantable)
            raise ConfigError(f"There is no permission '{codename}'.{fix}", ("permissions",))
        held, known = terms.pop("connectors"), set(Connector.objects.values_list("name", flat=True))
        for right, names in held.items():
            for name in set(names) - known:
                raise ConfigError(str(no_connector(name, known)), ("connectors", right))
        return terms | {
            "permissions": [grantable[codename] for codename in terms["permissions"]],
            "rights": {Right[right.upper()]: names for right, names in held.items()},
        }
