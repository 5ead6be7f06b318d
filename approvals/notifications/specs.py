"""The manifest entry of each type of channel."""

import re
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from connectors.base import Variable
from connectors.servers import Scheme, Server, ServerConfig, Trust
from registry.specs import Entry
from runtime.errors import ConfigError, did_you_mean
from runtime.specs import FieldError, Label, OneOrMany
from runtime.translation import gettext as _

Topic = Literal["ticket", "reminder", "unknown_outcome", "breaker_open", "chain_cut_off"]


def _address(text: str) -> str:
    if not re.fullmatch(r"[\w+'-]+(\.[\w+'-]+)*@[\w-]+(\.[\w-]+)*", text, re.ASCII):
        raise ValueError(_("Give a bare mail address, such as ops@example.com."))
    return text


Address = Annotated[str, AfterValidator(_address)]


class ChannelSpec(Entry):
    type: str
    description: str = ""
    events: Annotated[list[Topic], OneOrMany] = Field([], description="Without any, all of them.")
    groups: Annotated[list[Label], OneOrMany] = Field(
        [], description="Only tickets that these groups decide. Without any, every ticket."
    )

    def variables(self) -> dict[str, str]:
        """The environment variables that hold its `url` and `secret`, where they are not stored."""
        named = {key: getattr(self, f"{key}_env", None) for key in ("url", "secret")}
        return {key: variable for key, variable in named.items() if variable}

    def origin(self) -> str:
        """A channel's stored credentials are used only while this value stays the same."""
        return self.type

    def wants(self, topic: str) -> bool:
        return not self.events or topic in self.events

    def serves(self, groups: list[str]) -> bool:
        return not self.groups or not set(self.groups).isdisjoint(groups)


class HookSpec(ChannelSpec):
    """Whoever has a hook's URL can post to it, so no entry holds one."""

    url_env: Variable | None = None


class SignedHookSpec(HookSpec):
    secret_env: Variable | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.secret_env and not self.url_env:
            raise FieldError(
                _("Give 'url_env' too, or enter both in the console."), ("secret_env",)
            )
        if self.type == "webhook" and self.url_env and not self.secret_env:
            raise FieldError(_("A webhook is signed, so give 'secret_env' too."), ("url_env",))
        return self


class _Smtp(ServerConfig):
    schemes = {"smtp": Scheme("smtp", 587), "smtps": Scheme("smtps", 465, "verify-full")}


def _mail_server(url: str) -> str:
    server = _Smtp.parse_url(url)
    if server.password:
        raise ValueError(_("Take the password out of the URL: it is shown and exported."))
    if server.socket:
        raise ValueError(_("Give a host, not a socket."))
    return url


class MailSpec(ChannelSpec):
    server: Annotated[str, AfterValidator(_mail_server)] = Field(
        description="smtp://user@host:587 for STARTTLS, or smtps://user@host:465."
    )
    sender: Address
    to: Annotated[list[Address], OneOrMany] = Field(min_length=1, max_length=100)
    tls: Trust | None = None
    secret_env: Variable | None = None

    def smtp(self) -> Server:
        return replace(_Smtp.parse_url(self.server), ca=self.tls.ca if self.tls else "")

    def origin(self) -> str:
        return f"{self.server} {self.smtp().ca}"


TYPES: dict[str, type[ChannelSpec]] = {
    "mail": MailSpec,
    "slack": HookSpec,
    "feishu": SignedHookSpec,
    "dingtalk": SignedHookSpec,
    "wecom": HookSpec,
    "webhook": SignedHookSpec,
}


def channel_spec(kind: str) -> type[ChannelSpec]:
    if kind not in TYPES:
        raise ConfigError(
            _("'type' is one of: %(types)s.%(fix)s")
            % {"types": ", ".join(TYPES), "fix": did_you_mean(kind, TYPES)},
            ("type",),
        )
    return TYPES[kind]
