"""The manifest entry of a route, and its check of where instances may run."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from registry.names import Pattern
from registry.specs import Approval, Entry
from runtime.specs import MAX_NAME, Count, Label, OneOrMany
from runtime.translation import gettext as _

LOOPBACK = ["127.0.0.0/8", "::1", "localhost"]


def _host(text: str) -> str:
    with suppress(ValueError):
        ip_network(text, strict=False)
        return text
    if not re.fullmatch(r"(?=.*[a-z])[a-z0-9_.*-]+", text.lower()):
        raise ValueError(_("Give an address, a network such as 10.2.0.0/16, or a host's name."))
    return text.lower()


def _route_name(text: str) -> str:
    if not re.fullmatch(rf"[\w.*-]{{0,{MAX_NAME}}}", text):
        raise ValueError(
            _("Use up to %(limit)s letters, digits, '_', '-', '.' and '*'.") % {"limit": MAX_NAME}
        )
    return text


class RouteSpec(Entry):
    name: Annotated[str, AfterValidator(_route_name)] = Field(
        "", description="By default, its pattern."
    )
    description: str = ""
    pattern: Pattern = Field(description="The names that the agent may register: calendar.*")
    target: Label = Field(description="The agent that serves them.")
    timeout_ms: Count | None = Field(None, description="For a capability that sets none.")
    hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], OneOrMany] = Field(
        LOOPBACK, min_length=1, description="Where instances may run: addresses, networks, names."
    )
    approval: Approval | None = None
    review: bool = Field(False, description="New and changed capabilities wait for an operator.")

    @model_validator(mode="after")
    def _named(self) -> Self:
        self.__dict__["name"] = self.name or self.pattern  # A spec is frozen.
        return self


@lru_cache(maxsize=4096)
def is_host_allowed(hosts: tuple[str, ...], host: str) -> bool:
    """An address must lie in a listed network, and a name must match a listed name.

    A name is never allowed by its address, since it may resolve differently at connection time.
    """
    try:
        address = ip_address(host)
    except ValueError:
        return any(fnmatchcase(host, listed) for listed in hosts)
    for listed in hosts:
        with suppress(ValueError):
            if address in ip_network(listed, strict=False):
                return True
    return False
