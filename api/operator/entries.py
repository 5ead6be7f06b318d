"""The resources whose bodies are a manifest's entries, such as connectors and rules."""

from typing import Any, ClassVar

from django import forms
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import Scope
from accounts.providers.actions import set_client_secret
from accounts.providers.models import IdentityProvider
from acl.models import Agent, Hook, Rule
from api.operator.base import StrictSerializer
from api.operator.errors import as_conflict
from api.operator.filters import ExactFilter, TrueOrFalse
from api.operator.schema import EntrySerializer
from api.operator.viewsets import NamedResource
from approvals.notifications.actions import set_credentials
from approvals.notifications.credentials import Credentials
from approvals.notifications.models import Channel
from gateway import actions
from gateway.hooks.actions import set_secret
from gateway.remote_agents.models import Route
from manifests.shorthand import parse_capability
from registry.actions import usable_connectors
from registry.models import Capability, ConfigObject, Connector


class EntryFilter(ExactFilter):
    enabled = TrueOrFalse()
    owner = forms.CharField(label="The manifest that owns it", required=False)


class CapabilityFilter(EntryFilter):
    lookups = {"connector": "connector__name", "approval": "asks_approval"}

    connector = forms.CharField(required=False)
    effect = forms.ChoiceField(
        choices=[(one, one) for one in ("read", "idempotent_write", "write")], required=False
    )
    approval = TrueOrFalse(label="Whether it always or sometimes needs approval")


class EnteredSecretSerializer(StrictSerializer):
    secret = serializers.CharField()


class ChannelSecretsSerializer(StrictSerializer):
    url = serializers.CharField(default="", allow_blank=True, help_text="The webhook's URL.")
    secret = serializers.CharField(
        default="", allow_blank=True, help_text="The signing secret, or the mail password."
    )


class Entries(NamedResource):
    model: ClassVar[type[ConfigObject]]
    serializer_class = EntrySerializer
    filter_form: ClassVar[type[forms.Form]] = EntryFilter
    search_fields = ["name", "settings"]

    def version_of(self, row: ConfigObject) -> str:
        # An entry that is deleted and added again starts from version 1.
        return f"{row.pk}-{row.version}"

    def create(self, request: Request) -> Response:
        """Add an entry."""
        return self._save(self.body, version=0)

    def update(self, request: Request, name: str) -> Response:
        """Replace an entry."""
        with self.locked("change") as row:
            return self._save(self.replacement(row.entry()), row.version)

    def partial_update(self, request: Request, name: str) -> Response:
        """Change some keys of an entry, as a JSON merge patch: null removes a key."""
        on = self.body.get("enabled")
        if len(self.body) > 1 or not isinstance(on, bool):
            return self.update(request, name)
        # The switch works even on an entry that is no longer valid.
        with self.locked("change") as row:
            is_done = row.enabled if on else row.switched_off
            warnings = actions.switch([] if is_done else [row], on=on, actor=self.actor)
            return self.reply(row, warnings=warnings)

    def destroy(self, request: Request, name: str) -> Response:
        """Delete an entry that nothing uses."""
        with self.locked("delete") as row, as_conflict():
            warnings = actions.remove([row], actor=self.actor)
        return self.reply(None, 204, warnings)

    def _save(self, entry: dict[str, Any], version: int) -> Response:
        change, warnings = actions.save_entry(self.model, entry, actor=self.actor, version=version)
        return self.reply(change.target, 200 if version else 201, warnings)


class Connectors(Entries):
    model = Connector


class Capabilities(Entries):
    model = Capability
    filter_form = CapabilityFilter

    def _save(self, entry: dict[str, Any], version: int) -> Response:
        """Expands the shorthand `parameters`."""
        if "parameters" in entry:
            if self.request.method == "PATCH" and "input_schema" not in self.body:
                entry.pop("input_schema", None)
            usable = usable_connectors(self.actor, "change" if version else "add", Capability)
            name = str(entry.get("connector"))
            if name.isprintable() and (connector := usable.filter(name=name).first()):
                entry = parse_capability(entry, {name: connector.type}).document()
        return super()._save(entry, version)


class Agents(Entries):
    model = Agent


class Rules(Entries):
    model = Rule


class Routes(Entries):
    model = Route


class EntriesWithSecrets(Entries):
    def store_secrets(self, row: Any, values: dict[str, str]) -> None:
        raise NotImplementedError

    @extend_schema(request=EnteredSecretSerializer, responses={204: None})
    @action(detail=True, methods=["put"])
    def secret(self, request: Request, name: str) -> Response:
        """Enter its secret, in place of naming an environment variable."""
        return self._enter(EnteredSecretSerializer)

    def _enter(self, shape: type[StrictSerializer]) -> Response:
        with self.locked("view") as row:
            self.store_secrets(row, self.validated(shape))
        return self.reply(None, 204)


class Channels(EntriesWithSecrets):
    model = Channel

    @extend_schema(request=ChannelSecretsSerializer, responses={204: None})
    @action(detail=True, methods=["put"])
    def secret(self, request: Request, name: str) -> Response:
        """Enter its URL and secret together, in place of naming environment variables."""
        return self._enter(ChannelSecretsSerializer)

    def store_secrets(self, row: Channel, values: dict[str, str]) -> None:
        set_credentials(row, Credentials(**values), actor=self.actor)


class Hooks(EntriesWithSecrets):
    model = Hook

    def store_secrets(self, row: Hook, values: dict[str, str]) -> None:
        set_secret(row, values["secret"], actor=self.actor)


class IdentityProviders(EntriesWithSecrets):
    model = IdentityProvider
    scope = Scope.ADMIN

    def store_secrets(self, row: IdentityProvider, values: dict[str, str]) -> None:
        set_client_secret(row, values["secret"], actor=self.actor)
