"""`keys/` and `grants/`: agents' keys and temporary roles."""

from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from acl import actions
from acl.models import Agent, Grant, Key
from api.operator.base import StrictSerializer
from api.operator.filters import ExactFilter
from api.operator.viewsets import Resource
from gateway.validation.roles import grant_warnings
from registry.actions import config_transaction, find
from runtime.specs import MAX_NAME

MAX_OVERLAP = timedelta(days=36_500)


class AgentFilter(ExactFilter):
    lookups = {"agent": "agent__name"}

    agent = forms.CharField(label="The agent's name", required=False)


class KeySerializer(StrictSerializer):
    id = serializers.CharField(read_only=True)
    agent = serializers.CharField(max_length=MAX_NAME)
    state = serializers.ChoiceField(["active", "expired", "revoked"], read_only=True)
    created_at = serializers.DateTimeField(read_only=True)
    expires_at = serializers.DateTimeField(default=None, allow_null=True, help_text="Null: never.")
    revoked_at = serializers.DateTimeField(read_only=True, allow_null=True)
    last_used_at = serializers.DateTimeField(read_only=True, allow_null=True)


class NewKeySerializer(KeySerializer):
    key = serializers.CharField(read_only=True, help_text="It is never shown again.")


class RevocationSerializer(StrictSerializer):
    agent = serializers.CharField(max_length=MAX_NAME)
    revoked = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="The ids of the keys."
    )


class RotationSerializer(StrictSerializer):
    agent = serializers.CharField(max_length=MAX_NAME)
    overlap = serializers.FloatField(
        default=3600,
        min_value=0,
        max_value=MAX_OVERLAP.total_seconds(),
        help_text="For how many seconds the agent's other keys go on working.",
    )


class GrantSerializer(StrictSerializer):
    id = serializers.IntegerField(read_only=True)
    agent = serializers.CharField(max_length=MAX_NAME)
    role = serializers.CharField()
    session_id = serializers.CharField(
        default="", allow_blank=True, trim_whitespace=False, help_text="Empty: every session."
    )
    expires_at = serializers.DateTimeField()
    reason = serializers.CharField(allow_blank=True)
    granted_by = serializers.CharField(read_only=True)
    granted_at = serializers.DateTimeField(read_only=True)


class AgentsResource(Resource):
    filter_form = AgentFilter
    lookup_url_kwarg = "id"

    def get_queryset(self) -> QuerySet[Any]:
        return super().get_queryset().select_related("agent")


class Keys(AgentsResource):
    model = Key
    serializer_class = KeySerializer
    ordering = "created_at"
    search_fields = ["id", "agent__name"]

    @extend_schema(responses={201: NewKeySerializer})
    def create(self, request: Request) -> Response:
        """Create a key for an agent."""
        terms = self.validated(KeySerializer)
        with config_transaction():
            agent = find(Agent, terms.pop("agent"))
            return _new_key(*actions.create_key(agent, **terms, actor=self.actor))

    @extend_schema(request=RotationSerializer, responses={201: NewKeySerializer})
    @action(detail=False, methods=["post"])
    def rotate(self, request: Request) -> Response:
        """Create a key, and let the agent's others expire."""
        self.actor.require("add", Key)
        terms = self.validated(RotationSerializer)
        with config_transaction():
            agent, overlap = find(Agent, terms["agent"]), timedelta(seconds=terms["overlap"])
            return _new_key(*actions.rotate_keys(agent, overlap, actor=self.actor))

    @extend_schema(request=RevocationSerializer, responses=RevocationSerializer)
    @action(detail=False, methods=["post"], url_path="revoke-all")
    def revoke_all(self, request: Request) -> Response:
        """Revoke all of an agent's keys at once."""
        self.actor.require("change", Key)
        agent = find(Agent, self.validated(RevocationSerializer)["agent"])
        revoked = actions.revoke_keys(agent, actor=self.actor)
        return Response({"agent": agent.name, "revoked": [key.id for key in revoked]})

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, **_path: str) -> Response:
        """Revoke a key."""
        actions.revoke_key(self.get_object(), actor=self.actor)
        return self.retrieve(request)


def _new_key(key: Key, text: str) -> Response:
    return Response({**KeySerializer(key).data, "key": text}, 201)


class Grants(AgentsResource):
    model = Grant
    serializer_class = GrantSerializer
    ordering = "-granted_at"
    search_fields = ["role", "agent__name", "reason"]
    lookup_value_regex = "[0-9]{1,18}"

    def create(self, request: Request) -> Response:
        """Give an agent a role for a time."""
        terms = self.validated(GrantSerializer)
        with config_transaction():
            grant = actions.grant_role(find(Agent, terms.pop("agent")), **terms, actor=self.actor)
        return self.reply(grant, 201, grant_warnings(grant, self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, **_path: str) -> Response:
        """End a temporary role now."""
        actions.end_grant(self.get_object(), actor=self.actor)
        return self.retrieve(request)
