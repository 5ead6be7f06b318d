"""The tokens of a person's connected client."""

import secrets
import time

import msgspec
from django.conf import settings

from acl.callers import CLIENT_PREFIX, SignIn, TokenRestrictions
from acl.policy import ACCESS_TOKEN
from acl.sign_in.models import ClientConnection
from acl.signing import MAX_LIFETIME, Signer

LIFETIME_S = MAX_LIFETIME.seconds


def access_token(signer: Signer, connection: ClientConnection) -> str:
    """A token for the connection's agent, bound to its person."""
    now, token_id, username = int(time.time()), secrets.token_hex(16), connection.person.username
    restrictions = TokenRestrictions(token_id, user=username, sign_in=SignIn(connection.id))
    claims = {
        "sub": connection.agent.name,
        "client_id": connection.client_id,
        "jti": token_id,
        "iat": now,
        "exp": now + LIFETIME_S,
        "key_id": CLIENT_PREFIX + connection.id,
        "user": username,
        "narrowing": msgspec.to_builtins(restrictions),
    }
    return signer.sign(ACCESS_TOKEN, settings.REACH_PUBLIC_URL, claims)
