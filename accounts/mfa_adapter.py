"""Makes django-allauth encrypt the secrets of second factors with the keyring."""

from allauth.mfa.adapter import DefaultMFAAdapter

from runtime import keyring


class MfaAdapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return keyring.current().encrypt(text.encode())

    def decrypt(self, encrypted_text: str) -> str:
        return keyring.current().decrypt(encrypted_text).decode()
