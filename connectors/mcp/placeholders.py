"""Stored secrets inside an MCP connector's URL, command, variables and headers."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote

from connectors.base import Credential, NotSent
from runtime.specs import MAX_NAME, FieldError

if TYPE_CHECKING:
    from connectors.mcp.specs import McpConfig

PLACEHOLDER = re.compile(rf"\$\{{secrets\.(\w[\w.-]{{0,{MAX_NAME - 1}}})\}}")
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")


def placeholder(secret: str) -> str:
    return f"${{secrets.{secret}}}"


def credentials(config: "McpConfig") -> list[Credential]:
    texts = (config.url or "", *config.command, *config.env.values(), *config.headers.values())
    names = dict.fromkeys(name for text in texts for name in PLACEHOLDER.findall(text))
    return [Credential(secret=name) for name in names]


def check(config: "McpConfig") -> None:
    """A secret is entered for one origin, so it cannot be a part of that origin."""
    origin = _ORIGIN.match(config.url or "")
    if origin and PLACEHOLDER.search(origin[0]):
        raise FieldError("A secret may be in the URL's path or query only.", ("url",))
    if config.command and PLACEHOLDER.search(config.command[0]):
        raise FieldError("A secret may be in the command's arguments only.", ("command",))


def filled(config: "McpConfig", reveal: Callable[[Credential], str]) -> "McpConfig":
    """A copy that holds the secrets' values. It must never be stored or shown."""
    values = {one.secret: reveal(one) for one in credentials(config)}
    if not values:
        return config

    def fill(text: str, encode: Callable[[str], str] = str) -> str:
        return PLACEHOLDER.sub(lambda found: encode(values[found[1]]), text)

    headers = {name: fill(value) for name, value in config.headers.items()}
    if not all(map(str.isprintable, headers.values())):
        raise NotSent("its credential holds a line break or control character")
    return config.model_copy(
        update={
            # The secret is entered as it is written in the URL, so its escapes are kept.
            "url": config.url and fill(config.url, lambda value: quote(value, safe="%+=:,@/")),
            "command": [fill(word) for word in config.command],
            "env": {name: fill(value) for name, value in config.env.items()},
            "headers": headers,
        }
    )
