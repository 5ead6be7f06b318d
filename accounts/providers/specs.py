"""The manifest entry of an identity provider."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field
from yarl import URL

from connectors.base import Variable
from connectors.egress import WebUrl
from registry.specs import Entry
from runtime.specs import Label, OneOrMany
from runtime.translation import gettext as _

MAX_GROUP_NAME = 150


def _secure(text: str) -> str:
    url = URL(text)
    with suppress(ValueError):
        if ip_address(url.host or "").is_loopback:
            return text
    if url.scheme != "https" and url.host != "localhost":
        raise ValueError(_("Give an https:// URL. Plain http:// is accepted only on loopback."))
    return text


def _issuer(text: str) -> str:
    if "?" in text or "#" in text or "/.well-known/" in text:
        raise ValueError(_("Give the issuer alone, with no query and no /.well-known/ path."))
    return text


def _group_name(name: str) -> str:
    if len(name) > MAX_GROUP_NAME:
        raise ValueError(
            _("A group's name has at most %(limit)s characters.") % {"limit": MAX_GROUP_NAME}
        )
    return name


def _scope(text: str) -> str:
    if "openid" not in text.split():
        raise ValueError(_("The scope must include 'openid'."))
    return text


SecureUrl = Annotated[WebUrl, AfterValidator(_secure)]
GroupName = Annotated[Label, AfterValidator(_group_name)]


class ProviderSpec(Entry):
    description: str = Field("", description="The login page shows this in place of the name.")
    issuer: Annotated[SecureUrl, AfterValidator(_issuer)] = Field(
        description="Its OpenID Connect issuer, such as https://login.example.com."
    )
    client_id: str = Field(min_length=1)
    secret_env: Variable | None = None
    groups: dict[str, Annotated[list[GroupName], OneOrMany]] = Field(
        {}, description="Each of the provider's groups, and the groups that it gives here."
    )
    groups_claim: str = Field(
        "groups", min_length=1, description="The claim that lists a person's groups."
    )
    scope: Annotated[str, AfterValidator(_scope)] | None = Field(
        None,
        description="By default, openid, profile and email, "
        "with groups and offline_access if the provider offers them.",
    )
    ask_consent: bool = Field(
        True, description="Send prompt=consent with offline_access, as OpenID Connect requires."
    )

    @property
    def issuer_id(self) -> str:
        """The issuer as identities record it. Providers differ on whether it ends with a slash."""
        return self.issuer.rstrip("/")

    def origin(self) -> str:
        """A client secret or a refresh token is used only while this value stays the same."""
        return f"{self.issuer_id} {self.client_id}"

    def map_groups(self, claimed: list[str]) -> list[str]:
        return sorted({ours for theirs in claimed for ours in self.groups.get(theirs, ())})
