"""Reading the challenges of a WWW-Authenticate header."""

import re
from urllib.request import parse_http_list

# A parameter, which may follow the name of the scheme that it begins.
_ITEM = re.compile(r'(?:([\w-]+) +)?([\w-]+) *= *"?(.*?)"?')
_MAX_HEADER = 8192


def bearer_challenge(header: str) -> dict[str, str]:
    """The parameters of the Bearer challenge, by their names in lower case."""
    scheme, found = "", {}
    for item in parse_http_list(header[:_MAX_HEADER]):
        if not (parts := _ITEM.fullmatch(item)):
            scheme = item.lower()
        elif (scheme := (parts[1] or scheme).lower()) == "bearer" and item.isprintable():
            found[parts[2].lower()] = parts[3]
    return found


def required_scope(header: str) -> str:
    """The scopes that a challenge demands, if it says that the token's are not enough."""
    challenge = bearer_challenge(header)
    return challenge.get("scope", "") if challenge.get("error") == "insufficient_scope" else ""
