"""`import/`: what an upstream offers, compared with the catalogue. Nothing is stored."""

from base64 import b64decode
from functools import partial
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from api.operator.base import StrictSerializer
from api.operator.errors import ErrorReplySerializer, error_reply
from api.operator.manifests import MANY_CHARACTERS, HeavyView
from manifests.importing import flow
from manifests.importing.operator_accounts import AccountNeeded
from registry import host_access
from registry.importers import sources
from runtime.actors import Actor, Forbidden
from runtime.errors import ConfigError


@extend_schema_field(OpenApiTypes.BYTE)
class Base64Field(serializers.Field[bytes, Any, str, Any]):
    def to_internal_value(self, data: Any) -> bytes:
        try:
            return b64decode(data, validate=True)
        except (ValueError, TypeError):
            raise serializers.ValidationError("Give the file's bytes in Base64.") from None


class ImportSerializer(StrictSerializer):
    connector = serializers.CharField()
    type = serializers.ChoiceField(list(sources.KINDS.values()), help_text="The connector's.")
    source: Any = serializers.CharField(
        required=False, allow_blank=True, help_text="A URL, an address, or the name of 'document'."
    )
    document = Base64Field(required=False, allow_null=True, help_text="An OpenAPI description.")
    files = serializers.DictField(
        child=Base64Field(), required=False, help_text="Those it refers to, by relative path."
    )
    base_url = serializers.CharField(required=False, allow_null=True)
    key_env = serializers.CharField(required=False, allow_null=True)
    settings = serializers.DictField(required=False, help_text="Other keys of the connector.")
    sensitive = serializers.BooleanField(default=True, help_text="New writes need approval.")
    secrets = serializers.DictField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False),
        required=False,
        help_text="Values of the connector's secrets. They are used once, and not stored.",
    )


class ImportItemSerializer(serializers.Serializer[Any]):
    operation = serializers.CharField()
    verb = serializers.CharField(help_text="new, changed, gone or same.")
    effect = serializers.CharField()
    before = serializers.DictField(allow_null=True, help_text="The capability's entry today.")
    after = serializers.DictField()
    overruled = serializers.DictField(help_text="The upstream's values that an edit overrules.")
    warnings = serializers.ListField(child=serializers.CharField())


class ProposalSerializer(serializers.Serializer[Any]):
    connector = serializers.DictField()
    items = ImportItemSerializer(many=True)
    skipped = serializers.DictField(child=serializers.CharField())
    warnings = serializers.ListField(child=serializers.CharField())


class AccountNeededSerializer(ErrorReplySerializer):
    connector = serializers.DictField()
    is_stored = serializers.BooleanField()


class Import(HeavyView):
    @extend_schema(
        summary="Propose entries for an upstream's operations, without storing them",
        request=ImportSerializer,
        responses={200: ProposalSerializer, 409: AccountNeededSerializer},
    )
    def post(self, request: Request) -> Response:
        asked = flow.ImportRequest(**self.validated(ImportSerializer))
        if not asked.settings.keys().isdisjoint({"name", "type"}):
            raise ConfigError("Give the name and the type outside 'settings'.", ("settings",))
        is_url = sources.is_url(asked.source)
        if asked.type == "http":
            if asked.source and asked.document is None and not is_url:
                raise ConfigError("Give a URL, or send the file as 'document'.", ("source",))
            work = partial(_propose, asked, self.actor, flow.run_on_new_loop)
            size = sum(map(len, [asked.document or b"", *asked.files.values()]))
            return self.respond(work, is_large=is_url or size > MANY_CHARACTERS)
        is_command = asked.type == "mcp" and asked.source and not is_url
        if is_command and not self.actor.has_host_access:
            raise Forbidden(f"The source is not a URL. {host_access.WHO_HAS_IT}", ("source",))
        return _propose(asked, self.actor, flow.run_on_server_loop)


def _propose(asked: flow.ImportRequest, actor: Actor, run: flow.Runner) -> Response:
    try:
        return Response(ProposalSerializer(flow.prepare(asked, actor=actor, run=run)).data)
    except AccountNeeded as needed:
        return error_reply(409, needed, connector=needed.entry, is_stored=needed.is_stored)
