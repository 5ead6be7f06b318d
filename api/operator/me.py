"""`me/`: whose token this is."""

from typing import Any

from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.actors import TokenActor
from accounts.models import Scope
from api.operator.base import OperatorView


class MeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    superuser = serializers.BooleanField(source="user.is_superuser")
    groups = serializers.ListField(source="user.groups.all", child=serializers.CharField())
    has_host_access = serializers.BooleanField()
    token_id = serializers.CharField(source="token.id")
    scopes = serializers.ListField(child=serializers.ChoiceField(Scope.values))
    expires_at = serializers.DateTimeField(source="token.expires_at")


class Me(OperatorView):
    def check_permissions(self, request: Request) -> None:
        """It needs no scope."""

    @extend_schema(summary="Describe this token and its person", responses=MeSerializer)
    def get(self, request: Request) -> Response:
        if not isinstance(self.actor, TokenActor):
            raise Http404
        return Response(MeSerializer(self.actor).data)
