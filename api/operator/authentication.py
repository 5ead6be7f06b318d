"""Who makes a request to the operator API, and whether their token's scopes cover it."""

from typing import TYPE_CHECKING, Any

from asgiref.sync import async_to_sync
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from accounts import tokens
from accounts.actors import TokenActor
from accounts.models import PersonalToken
from api.authentication import audit_rejection
from runtime.actors import Actor

if TYPE_CHECKING:
    from django.contrib.auth.models import User


def holds_valid_token(authorization: str) -> bool:
    """Whether this value of an Authorization header is a personal token that works now."""
    token = _token_in(authorization)
    return token is not None and not tokens.why_unusable(token)


def _token_in(authorization: str) -> PersonalToken | None:
    scheme, _, text = authorization.partition(" ")
    return tokens.find_token(text.strip()) if scheme.lower() == "bearer" else None


class PersonalTokenAuthentication(BaseAuthentication):
    """Makes `request.auth` the actor. A local command has set `local_actor`, and needs no token."""

    def authenticate(self, request: Request) -> tuple["User | None", Actor]:
        if actor := getattr(request, "local_actor", None):
            return None, actor
        authorization = request.headers.get("Authorization", "")
        token = _token_in(authorization)
        if token is None or (reason := tokens.why_unusable(token)):
            async_to_sync(audit_rejection)(request, authorization.partition(" ")[2])
            raise AuthenticationFailed(
                reason
                if token
                else "The personal token is missing, wrong or revoked. Make one on /me/ or with "
                "`reach token create`, and send it as 'Authorization: Bearer <token>'."
            )
        tokens.record_use(token)
        return token.person, TokenActor(token)

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class HasScope(BasePermission):
    """Rights on objects are left to the actions and to the actor's filter."""

    def has_permission(self, request: Request, view: Any) -> bool:
        view.actor.require_scope(view.scope_needed())
        return True
