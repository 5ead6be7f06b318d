"""TLS settings: a private certificate authority and a client certificate."""

import os
import secrets
import ssl
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Self

from cryptography.hazmat.primitives import serialization
from pydantic import AfterValidator, Field, model_validator

from connectors.base import Credential, NotSent
from runtime.specs import FieldError, Spec
from runtime.translation import gettext as _

# OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR itself. Other tools name their bundles in these.
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def extra_bundles() -> list[Path]:
    """The files and folders of authorities that the environment adds to the system's."""
    named = {os.environ.get(name) for name in CA_VARIABLES} - {os.environ.get("SSL_CERT_FILE")}
    return [Path(path) for path in named if path and Path(path).exists()]


def trust(context: ssl.SSLContext, ca: str | None) -> ssl.SSLContext:
    """Make a context trust the environment's authorities and `ca`, beside the system's."""
    for path in extra_bundles():
        context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
    if ca:
        context.load_verify_locations(cadata=ca)
    return context


@cache
def default_context() -> ssl.SSLContext | bool:
    """`True` stands for aiohttp's own context, which is already loaded."""
    return trust(ssl.create_default_context(), None) if extra_bundles() else True


def _certificates(pem: str) -> str:
    from cryptography import x509  # imported late, because most processes never need it

    if "PRIVATE KEY" in pem:
        raise ValueError(_("Take the private key out: this is shown and exported."))
    try:
        found = x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        raise ValueError(
            _("Give the text itself, from '-----BEGIN CERTIFICATE-----' on.")
        ) from None
    return "".join(one.public_bytes(serialization.Encoding.PEM).decode() for one in found)


Certificates = Annotated[str, AfterValidator(_certificates)]


class Tls(Spec):
    ca: Certificates | None = Field(None, description="PEM. Trusted beside the system's own.")
    client_certificate: Certificates | None = Field(None, description="PEM, with its chain.")
    client_key: Credential | None = None

    @model_validator(mode="after")
    def _certificate_has_its_key(self) -> Self:
        if (self.client_certificate is None) != (self.client_key is None):
            raise FieldError(
                _("Give 'client_certificate' and 'client_key' together."), ("client_key",)
            )
        return self

    def anonymous_context(self) -> ssl.SSLContext:
        """A context that presents no client certificate."""
        return trust(ssl.create_default_context(), self.ca)

    def context(self, reveal: Callable[[Credential], str]) -> ssl.SSLContext:
        context = self.anonymous_context()
        if self.client_certificate and self.client_key:
            try:
                _load(context, self.client_certificate, reveal(self.client_key))
            except (ValueError, TypeError, ssl.SSLError):
                raise NotSent("its client key is not the certificate's, as plain PEM") from None
        return context


def _load(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """`ssl` reads a key only from a file, so the file is encrypted with a one-time password."""
    password = secrets.token_hex().encode()
    locked = serialization.load_pem_private_key(key.encode(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with NamedTemporaryFile(buffering=0) as file:
        file.write(certificate.encode() + locked)
        context.load_cert_chain(file.name, password=password)
