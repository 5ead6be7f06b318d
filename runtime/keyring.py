"""Encryption at rest and keyed digests.

Data is encrypted with a random data key, which the database holds encrypted with the master key.
So the master key is checked by decrypting that one value, and rotated by rewriting it.
"""

import os
from base64 import b64decode, b64encode
from functools import cache
from hashlib import blake2b, sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings

from runtime.errors import ConfigError

MIN_MASTER_KEY = 32
_SALT = 16
_NONCE = bytes(12)  # constant, since no key is used twice


class Keyring:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def digest(self, purpose: bytes, data: bytes) -> bytes:
        """A digest that nobody without the key can compute, or test a guess against."""
        return blake2b(data, key=self._key, person=purpose, digest_size=32).digest()

    def encrypt(self, plain: bytes) -> str:
        # Each value gets its own key, because one key with random nonces is safe for only 2^32
        # values.
        salt = os.urandom(_SALT)
        return b64encode(salt + self.cipher(salt).encrypt(_NONCE, plain, None)).decode()

    def decrypt(self, encrypted_data: str | bytes) -> bytes:
        raw = b64decode(encrypted_data)
        return self.cipher(raw[:_SALT]).decrypt(_NONCE, raw[_SALT:], None)

    def cipher(self, salt: bytes) -> AESGCM:
        """A cipher with a key that is derived from this salt."""
        return AESGCM(self.digest(b"cipher", salt))


@cache
def current() -> Keyring:
    """This installation's keyring, created on first use. The first call queries the database."""
    from runtime.models import Installation  # Connectors can be imported before Django is set up.

    master = _master(str(settings.SECRET_KEY))
    installation, _ = Installation.objects.get_or_create(
        pk=1, defaults={"data_key": master.encrypt(os.urandom(32))}
    )
    return Keyring(_data_key(installation.data_key))


def rewrap(new_master_key: str) -> None:
    """Encrypt the data key with a new master key. Call this inside a transaction."""
    from runtime.models import Installation

    installation = Installation.objects.select_for_update().get()
    installation.data_key = _master(new_master_key).encrypt(_data_key(installation.data_key))
    installation.save(update_fields=["data_key"])


def _data_key(encrypted: str) -> bytes:
    try:
        return _master(str(settings.SECRET_KEY)).decrypt(encrypted)
    except InvalidTag:
        raise ConfigError(
            "REACH_SECRET_KEY is not the key that this database was set up with. Set it to that "
            "key, or point REACH_HOME at the state folder that holds it."
        ) from None


def _master(secret: str) -> Keyring:
    if len(secret) < MIN_MASTER_KEY:
        raise ConfigError(f"REACH_SECRET_KEY must be at least {MIN_MASTER_KEY} random characters.")
    return Keyring(sha256(os.fsencode(secret)).digest())
