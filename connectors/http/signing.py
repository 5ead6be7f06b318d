"""Signing a request with an HMAC, in the layout that its upstream asks for."""

import hashlib
import hmac
import re
import secrets
import time
from base64 import b64encode
from collections.abc import AsyncIterator
from typing import Literal, Self

from pydantic import Field, model_validator
from yarl import URL

from connectors.files import Payload, StreamedBody
from runtime.specs import FieldError, Spec
from runtime.translation import gettext as _

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_VARIABLES = ("method", "host", "path", "query", "target", "timestamp", "timestamp_ms", "nonce")


class Signing(Spec):
    message: str = Field(
        "{timestamp}\n{method}\n{target}\n{body}", description="The text that is signed."
    )
    headers: dict[str, str] = Field(
        {"X-Timestamp": "{timestamp}", "X-Signature": "{signature}"},
        description="The headers that carry the signature.",
    )
    algorithm: Literal["sha256", "sha512", "sha1"] = "sha256"
    encoding: Literal["hex", "base64"] = "hex"

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        in_headers = "".join(self.headers.values())
        for key, text, own in (
            ("message", self.message, "body"),
            ("headers", in_headers, "signature"),
        ):
            known = (*_VARIABLES, "body_sha256", own)
            if unknown := set(_PLACEHOLDER.findall(text)).difference(known):
                raise FieldError(
                    _("There is no {%(name)s}. Use: %(known)s.")
                    % {"name": min(unknown), "known": ", ".join(known)},
                    (key,),
                )
        if (
            "{signature}" not in in_headers
            or not (in_headers + "".join(self.headers)).isprintable()
        ):
            raise FieldError(
                _("Each header is one line, and one must hold {signature}."), ("headers",)
            )
        return self

    async def sign(self, key: str, method: str, url: URL, body: Payload | None) -> dict[str, str]:
        now = time.time_ns()
        variables = {
            "method": method,
            "host": url.host_port_subcomponent or "",
            "path": url.raw_path,
            "query": url.raw_query_string,
            "target": url.raw_path_qs,
            "timestamp": str(now // 10**9),
            "timestamp_ms": str(now // 10**6),
            "nonce": secrets.token_hex(16),
        }
        if any("{body_sha256}" in text for text in (self.message, *self.headers.values())):
            digest = hashlib.sha256()
            async for chunk in _chunks(body):
                digest.update(chunk)
            variables["body_sha256"] = digest.hexdigest()
        before, *afters = (_fill(part, variables).encode() for part in self.message.split("{body}"))
        mac = hmac.new(key.encode(), before, self.algorithm)
        for after in afters:
            async for chunk in _chunks(body):
                mac.update(chunk)
            mac.update(after)
        hexadecimal = self.encoding == "hex"
        variables["signature"] = (
            mac.hexdigest() if hexadecimal else b64encode(mac.digest()).decode()
        )
        return {name: _fill(value, variables) for name, value in self.headers.items()}


def _fill(template: str, variables: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: variables[match[1]], template)


def _chunks(body: Payload | None) -> AsyncIterator[bytes]:
    return (body if isinstance(body, StreamedBody) else StreamedBody([body or b""])).chunks()
