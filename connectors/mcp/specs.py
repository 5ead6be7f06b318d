"""The manifest keys of an MCP connector."""

import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from connectors.base import AccountAuth, Config, Credential, Variable
from connectors.egress import WebUrl
from connectors.http.specs import Auth, ExtraAuth, Headers, HttpConfig
from connectors.http.tls import Tls
from connectors.mcp import placeholders
from runtime.specs import Count, FieldError
from runtime.translation import gettext as _

_GOES_WITH = {
    "auth": "url",
    "extra_auth": "url",
    "headers": "url",
    "tls": "url",
    "cwd": "command",
    "env": "command",
    "secret_env": "command",
    "user_token_env": "command",
}


def _words(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


class McpConfig(Config):
    url: WebUrl | None = Field(None, description="The server's streamable HTTP or SSE endpoint.")
    auth: Auth | None = None
    extra_auth: ExtraAuth = Field([])
    headers: Headers = Field({}, description="Sent with every request.")
    tls: Tls | None = None
    command: Annotated[list[str], BeforeValidator(_words, str | list[str])] = Field(
        [], description="A program that speaks on stdio, and its arguments. Only in a manifest."
    )
    cwd: str | None = Field(None, description="The folder in which the command runs.")
    env: dict[Variable, str] = Field({}, description="Variables for the command.")
    secret_env: dict[Variable, Credential] = Field(
        {}, description="Variables for the command that hold a secret."
    )
    user_token_env: Variable | None = Field(
        None, description="A variable for the command that holds each person's own token."
    )
    max_sessions: Count | None = Field(
        None, description="For each process. By default 8 for a command, and 256 for a URL."
    )
    share_session: bool = Field(
        False, description="All callers use one session. Only for a server that keeps no state."
    )
    trust_hints: bool = Field(
        False, description="Import a tool as a read when the server says that it only reads."
    )

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise FieldError(_("Give either 'url' or 'command'."), ("url",))
        for key, needed in _GOES_WITH.items():
            if getattr(self, key) and not getattr(self, needed):
                raise FieldError(
                    _("'%(key)s' goes with '%(needed)s' only.") % {"key": key, "needed": needed},
                    (key,),
                )
        if self.user_token_env in (*self.env, *self.secret_env):
            message = _("'%(name)s' is also in 'env' or 'secret_env'. Remove it there.") % {
                "name": self.user_token_env
            }
            raise FieldError(message, ("user_token_env",))
        placeholders.check(self)
        return self

    def over_http(self) -> HttpConfig:
        return HttpConfig.model_construct(
            base_url=self.url or "",
            auth=self.auth,
            extra_auth=self.extra_auth,
            headers=self.headers,
            tls=self.tls,
        )

    def origin(self) -> str:
        if self.url:
            return self.over_http().origin()
        # A variable often names the host that the server sends a person's token to.
        variables = sorted(map("=".join, self.env.items())) if self.user_token_env else []
        # The folder decides which program a relative path names.
        folder = ["cd", self.cwd, "&&"] if self.cwd else []
        return f"stdio:{shlex.join([*folder, *variables, *self.command])}"

    def account_auth(self) -> AccountAuth | None:
        if self.user_token_env:
            return AccountAuth("user_token", own_process=True)
        return self.over_http().account_auth()

    def credentials(self) -> list[Credential]:
        return [
            *self.over_http().credentials(),
            *self.secret_env.values(),
            *placeholders.credentials(self),
        ]

    def reads_host(self) -> bool:
        return bool(self.command) or super().reads_host()
