"""The tokens of a person's connected client."""

import hmac
import re
import secrets
import time
from collections.abc import Sequence

import msgspec
from django.conf import settings

from acl.callers import CLIENT_PREFIX, SignIn, TokenRestrictions
from acl.policy import ACCESS_TOKEN
from acl.sign_in.models import ClientConnection
from acl.signing import MAX_LIFETIME, Signer
from runtime import keyring

LIFETIME_S = MAX_LIFETIME.seconds

_REFRESH_TOKEN = re.compile(r"rr_([0-9a-f]{16})_([0-9]{1,18})_[0-9a-f]{64}")


def access_token(signer: Signer, connection: ClientConnection, scopes: Sequence[str] = ()) -> str:
    """A token for the connection's agent, bound to its person. `scopes` must be within its own."""
    now, token_id, username = int(time.time()), secrets.token_hex(16), connection.person.username
    restrictions = TokenRestrictions(
        token_id,
        scopes=tuple(scopes or connection.scopes) or None,
        user=username,
        sign_in=SignIn(connection.id),
    )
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


def read_access_token(signer: Signer, token: str) -> str | None:
    """The id of the connection, if this is a current access token of a person's client."""
    claims = signer.verify(ACCESS_TOKEN, settings.REACH_PUBLIC_URL, token) or {}
    key_id: str = claims.get("key_id", "")
    return key_id.removeprefix(CLIENT_PREFIX) if key_id.startswith(CLIENT_PREFIX) else None


def refresh_token(connection_id: str, number: int) -> str:
    """Tokens are derived and not stored, so every process gives a token the same successor."""
    public_part = f"rr_{connection_id}_{number}"
    digest = keyring.current().digest(b"refresh token", public_part.encode())
    return f"{public_part}_{digest.hex()}"


def read_refresh_token(token: str) -> tuple[str, int] | None:
    """The id of the connection and the token's number, if this gateway issued the token."""
    if not (found := _REFRESH_TOKEN.fullmatch(token)):
        return None
    connection_id, number = found[1], int(found[2])
    genuine = hmac.compare_digest(token, refresh_token(connection_id, number))
    return (connection_id, number) if genuine else None
