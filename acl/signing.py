"""Signing and verifying the gateway's JWTs."""

import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from acl.models import SigningKey
from runtime import keyring

ALGORITHM = "ES256"
# No token lasts longer than this, so a retired key is needed only for this long.
MAX_LIFETIME = timedelta(hours=1)


class Signer:
    """The key that signs, if one has been made yet, and those that still verify."""

    def __init__(self, stored: Iterable[SigningKey]) -> None:
        self._keys: dict[str, Any] = {}
        self._current: str | None = None
        for key in stored:
            pem = keyring.current().decrypt(key.encrypted_pem)
            self._keys[key.id] = serialization.load_pem_private_key(pem, None)
            self._current = self._current if key.retired_at else key.id

    @classmethod
    def load(cls) -> "Signer":
        recently = timezone.now() - MAX_LIFETIME
        return cls(SigningKey.objects.filter(Q(retired_at=None) | Q(retired_at__gt=recently)))

    def sign(self, kind: str, audience: str, claims: dict[str, Any]) -> str:
        assert self._current, "`reach migrate` makes the first key"
        claims = {"iss": settings.REACH_PUBLIC_URL, "aud": audience, **claims}
        headers = {"kid": self._current, "typ": kind}
        return jwt.encode(claims, self._keys[self._current], ALGORITHM, headers)

    def verify(self, kind: str, audience: str, token: str) -> dict[str, Any] | None:
        """The claims, if this gateway signed them for this use and they have not expired."""
        try:
            header = jwt.get_unverified_header(token)
            if header.get("typ") != kind or (key := self._keys.get(header.get("kid", ""))) is None:
                return None
            return jwt.decode(
                token,
                key.public_key(),
                [ALGORITHM],
                audience=audience,
                issuer=settings.REACH_PUBLIC_URL,
                # Another machine's clock may be a moment ahead.
                options={"require": ["exp"], "verify_iat": False},
            )
        except jwt.InvalidTokenError:
            return None

    def public_keys(self) -> list[dict[str, Any]]:
        return [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
            | {"kid": key_id, "use": "sig", "alg": ALGORITHM}
            for key_id, key in self._keys.items()
        ]


def new_signing_key() -> SigningKey:
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return SigningKey(id=secrets.token_hex(8), encrypted_pem=keyring.current().encrypt(pem))
