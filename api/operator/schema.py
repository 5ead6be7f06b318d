"""Describing the operator API to drf-spectacular."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiResponse

from api.operator.errors import ErrorReplySerializer

_ALWAYS = (400, 401, 403, 404, 503)
_OF_CHANGES = (409, 412, 413, 415)


class OperatorSchema(AutoSchema):
    """Adds what all of its endpoints share: the personal token and the errors."""

    def get_auth(self) -> list[dict[str, Any]]:
        return [{"personalToken": []}]

    def get_tags(self) -> list[str]:
        return [f"operators: {self.path.split('/')[3]}"]

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        statuses = _ALWAYS if self.method == "GET" else _ALWAYS + _OF_CHANGES
        failures = {
            str(status): self._get_response_for_code(  # type: ignore[no-untyped-call]
                OpenApiResponse(ErrorReplySerializer, HTTPStatus(status).phrase), "400"
            )
            for status in statuses
        }
        return dict(sorted((failures | super()._get_response_bodies(direction)).items()))
