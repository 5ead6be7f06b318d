"""`secrets/`: upstreams' credentials, which can be entered and replaced but never read."""

from typing import Any

from django.db.models import Prefetch, QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from api.operator.base import StrictSerializer
from api.operator.viewsets import NamedResource
from registry import actions
from registry.models import Secret
from registry.secret_recipients import recipients
from runtime.specs import MAX_NAME


class SecretSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    origin = serializers.CharField(help_text="The only server that it is sent to.")
    connectors = serializers.ListField(source="connectors.all", child=serializers.CharField())
    updated_at = serializers.DateTimeField()


class SecretValueSerializer(StrictSerializer):
    value = serializers.CharField(trim_whitespace=False, allow_blank=True)
    connectors = serializers.ListField(
        child=serializers.CharField(max_length=MAX_NAME),
        default=list,
        max_length=10_000,
        help_text="By default those that have it, or else those that name it.",
    )


class NewSecretSerializer(SecretValueSerializer):
    name = serializers.CharField()


class RecipientSerializer(serializers.Serializer[Any]):
    connector = serializers.CharField(source="name")
    origin = serializers.CharField(source="spec.origin")


class RecipientsSerializer(serializers.Serializer[Any]):
    recipients = RecipientSerializer(many=True)


class Secrets(NamedResource):
    model = Secret
    serializer_class = SecretSerializer
    search_fields = ["name", "origin"]

    def may_open(self) -> bool:
        if self.action in ("update", "recipients"):
            return any(self.actor.may_some(verb, Secret) for verb in ("add", "change"))
        return super().may_open()

    def scope_needed(self) -> str:
        return self.scope if self.action == "recipients" else super().scope_needed()

    def get_queryset(self) -> QuerySet[Any]:
        shown = Prefetch("connectors", actions.visible_recipients(self.actor))
        return super().get_queryset().prefetch_related(shown)

    def version_of(self, row: Secret) -> str:
        return row.version

    @extend_schema(request=NewSecretSerializer, responses={201: SecretSerializer})
    def create(self, request: Request) -> Response:
        """Store a new secret."""
        with actions.config_transaction():
            return self.reply(self._set(**self.validated(NewSecretSerializer), replace=False), 201)

    @extend_schema(
        request=SecretValueSerializer, responses=dict.fromkeys((200, 201), SecretSerializer)
    )
    def update(self, request: Request, name: str) -> Response:
        """Store a secret, in place of any that has this name."""
        terms = self.validated(SecretValueSerializer)
        with actions.config_transaction():
            self.check_if_match(stored := self.find())
            return self.reply(self._set(name, **terms, replace=True), 200 if stored else 201)

    def destroy(self, request: Request, name: str) -> Response:
        """Delete a secret. Calls that need it fail until it is set again."""
        with self.locked("delete") as secret:
            actions.remove_secret(secret, actor=self.actor)
        return self.reply(None, 204)

    @extend_schema(
        parameters=[OpenApiParameter("connector", many=True)], responses=RecipientsSerializer
    )
    @action(detail=True)
    def recipients(self, request: Request, name: str) -> Response:
        """Say where a secret would be sent, before it is entered."""
        chosen = recipients(name, request.query_params.getlist("connector"), actor=self.actor)
        return Response(RecipientsSerializer({"recipients": chosen}).data)

    def _set(self, name: str, value: str, connectors: list[str], *, replace: bool) -> Secret:
        chosen = recipients(name, connectors, actor=self.actor, replace=replace)
        return actions.set_secret(name, value, chosen, actor=self.actor, replace=replace)
