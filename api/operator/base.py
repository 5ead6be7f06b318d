"""The base classes of the operator API's views and serializers."""

from collections.abc import Mapping
from typing import IO, Any, cast

from asgiref.sync import async_to_sync
from django.conf import settings
from django.http import HttpRequest
from rest_framework import serializers
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.views import APIView

from accounts.models import Scope
from api.operator import errors
from api.operator.authentication import HasScope, PersonalTokenAuthentication
from api.operator.schema import OperatorSchema
from gateway import snapshot
from runtime import jsontext
from runtime.actors import Actor
from runtime.errors import ConfigError, ConfigErrors
from runtime.specs import unknown_key


class ObjectParser(BaseParser):
    """Reads a JSON object, within the limits on size and depth."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        limit = parser_context["view"].max_body_bytes()
        if len(text := stream.read(limit + 1)) > limit:
            raise errors.TooLarge(f"The body is larger than {limit:,} bytes.")
        try:
            body = jsontext.loads(text)
        except jsontext.BadJson as error:
            raise ConfigError(f"The body is not valid JSON: {error}.") from None
        if not isinstance(body, dict):
            raise ConfigError("The body must be a JSON object.")
        return body


class AlwaysJson(DefaultContentNegotiation):
    """Ignores `Accept` and `?format=`, which the exports use for their own formats."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class MergePatchParser(ObjectParser):
    media_type = "application/merge-patch+json"


class StrictSerializer(serializers.Serializer[Any]):
    """Refuses an unknown key, since ignoring a misspelt one could give more than was meant."""

    def to_internal_value(self, data: Any) -> Any:
        keys = data if isinstance(data, Mapping) else ()
        if unknown := [key for key in keys if key not in self.fields]:
            raise ConfigErrors([unknown_key((key,), list(self.fields)) for key in unknown[:20]])
        return super().to_internal_value(data)


class OperatorView(APIView):
    """A view depends only on `self.actor`, which for a local command is not a person."""

    authentication_classes = [PersonalTokenAuthentication]
    permission_classes: Any = [HasScope]
    parser_classes = [ObjectParser, MergePatchParser]
    content_negotiation_class: Any = AlwaysJson
    metadata_class = None
    schema = OperatorSchema()
    # The scope that a request needs, unless its method only reads.
    scope: str = Scope.WRITE

    @property
    def actor(self) -> Actor:
        return cast(Actor, self.request.auth)

    @property
    def is_local(self) -> bool:
        return hasattr(self.request, "local_actor")

    def scope_needed(self) -> str:
        return Scope.READ if self.request.method in SAFE_METHODS else self.scope

    def max_body_bytes(self) -> int:
        return int(settings.REACH_MAX_REQUEST_BYTES)

    @property
    def body(self) -> dict[str, Any]:
        if self.request.method in ("PUT", "PATCH") and self.request.stream is None:
            raise ConfigError("The body must be a JSON object.")
        return dict(self.request.data)

    def validated(self, shape: type[StrictSerializer], data: Any = None) -> dict[str, Any]:
        """The values of the body, or of `data` if that is given."""
        serializer = shape(data=self.body if data is None else data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def config(self) -> snapshot.Snapshot:
        """A server has the configuration compiled already, and a local command does not."""
        return snapshot.load() if self.is_local else async_to_sync(snapshot.current)()

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        if "Transfer-Encoding" in request.headers:
            # DRF takes a body with no stated length to be empty.
            request.META["CONTENT_LENGTH"] = "-1"
        return super().initialize_request(request, *args, **kwargs)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if "%00" in request.get_full_path():
            raise ConfigError("Remove the NUL character from the URL.")

    def get_exception_handler(self) -> Any:
        return errors.handle

    @property
    def default_response_headers(self) -> dict[str, str]:
        return super().default_response_headers | {"Cache-Control": "no-store"}
