"""The scope of a person's client: patterns of capability names, as for an agent's token."""

from collections.abc import Sequence

from acl.tokens import MAX_SCOPES
from registry.names import checked_pattern, matcher

EVERYTHING = "*"
# Stock clients send these to any MCP server. None of them asks for less than all its tools.
_IGNORED = {"openid", "profile", "email", "offline_access", "claudeai", "mcp", "mcp:tools"}


def parse(scope: str | None) -> list[str]:
    """The patterns, or none if the scope limits nothing. Raises `ValueError`."""
    patterns = sorted({checked_pattern(one) for one in set((scope or "").split()) - _IGNORED})
    if len(patterns) > MAX_SCOPES:
        raise ValueError(f"A scope has at most {MAX_SCOPES} patterns.")
    return [] if EVERYTHING in patterns else patterns


def narrow(granted: Sequence[str], scope: str | None) -> list[str]:
    """The patterns for one token of a connection. Raises `ValueError` if they would be wider."""
    asked = parse(scope)
    if granted and not all(map(matcher(tuple(granted)).match, asked)):
        raise ValueError("The scope is wider than the one that the person allowed.")
    return asked or list(granted)
