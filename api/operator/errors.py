"""The operator API's one shape for errors, and the status that each kind of error gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from django.db import OperationalError
from django.http import Http404
from rest_framework import exceptions, serializers
from rest_framework.response import Response
from rest_framework.settings import api_settings

from registry.actions import VersionConflict
from registry.host_access import WHO_HAS_IT, NeedsHost
from runtime.actors import Forbidden
from runtime.errors import BackendUnavailable, ConfigError, ConfigErrors, Place

CODES = {
    400: "BAD_REQUEST",
    401: "UNAUTHENTICATED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    405: "METHOD_NOT_ALLOWED",
    409: "CONFLICT",
    412: "PRECONDITION_FAILED",
    413: "TOO_LARGE",
    415: "UNSUPPORTED_MEDIA_TYPE",
    503: "UNAVAILABLE",
}


class Conflict(ConfigError):
    """The request is well formed, but the object's present state does not allow it."""


class Stale(ConfigError):
    """The object is no longer the one that `If-Match` names."""


class TooLarge(ConfigError):
    pass


_STATUSES = ((Forbidden, 403), (Stale, 412), (TooLarge, 413), (Conflict | VersionConflict, 409))


class ProblemSerializer(serializers.Serializer[Any]):
    place = serializers.ListField(help_text="The path to the value, as keys and indexes.")
    message = serializers.CharField()


class OperatorErrorSerializer(serializers.Serializer[Any]):
    code = serializers.ChoiceField(list(CODES.values()))
    message = serializers.CharField()
    problems = ProblemSerializer(many=True)


class ErrorReplySerializer(serializers.Serializer[Any]):
    error = OperatorErrorSerializer()


def error_reply(status: int, error: ConfigError, **more: Any) -> Response:
    problems = [{"place": list(one.place), "message": str(one)} for one in error.each()]
    code = CODES.get(status, HTTPStatus(status).name)
    body = {"error": {"code": code, "message": str(error), "problems": problems}, **more}
    return Response(body, status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else None)


def handle(error: Exception, _context: Any) -> Response | None:
    """DRF's exception handler. An error that it does not know becomes status 500."""
    match error:
        case NeedsHost():
            return error_reply(403, Forbidden(f"{error} {WHO_HAS_IT}", error.place))
        case ConfigError():
            status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)
            return error_reply(status, error)
        case exceptions.ValidationError():
            return error_reply(400, ConfigErrors(list(_problems(error.detail, ()))))
        case exceptions.APIException():
            return error_reply(error.status_code, ConfigError(str(error.detail)))
        case Http404():
            return error_reply(404, ConfigError("This does not exist, or is not yours to see."))
        case BackendUnavailable() | OperationalError():
            return error_reply(503, ConfigError("The gateway cannot reach its database now."))
    return None


@contextmanager
def as_conflict() -> Iterator[None]:
    """For an action whose errors are about the object's state, unless they name a value."""
    try:
        yield
    except ConfigError as error:
        if error.place or isinstance(error, Forbidden | Stale):
            raise
        raise Conflict(str(error)) from None


def _problems(detail: Any, place: Place) -> Iterator[ConfigError]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            is_general = key == api_settings.NON_FIELD_ERRORS_KEY
            yield from _problems(inner, place if is_general else (*place, key))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from _problems(inner, place if isinstance(inner, str) else (*place, index))
    else:
        yield ConfigError(str(detail), place)
