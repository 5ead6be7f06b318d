"""Recognising the keys in a server's settings. A doubtful value counts as a key."""

import os
import re
from itertools import chain

from audit.sensitive_names import is_credential_name
from audit.sensitive_patterns import credential_spans
from registry.names import normalise
from runtime.textsearch import Span, merged

_KEY_WORDS = {"key", "keys", "token", "secret", "password", "pat", "pw", "creds", "dsn", "webhook"}
_NOT_A_KEY = re.compile(r"(?i)|true|false|yes|no|none|[01]")
_ASSIGNMENT = re.compile(r"(?<![\w-])(?:(--[\w-]++) ++(?!-)|([\w-]++)=)([^\s&;]++)")
_URL_USER = re.compile(r"://[^\s/:@]*+:([^\s/]+)@|https?://([^\s/:@]++)@")
_URL_ORIGIN = re.compile(r"://[^\s/?#]*+")
_URL_PART = re.compile(r"[^\s/?&#=\"']++={0,2}+(?![^\s/?&#\"'])|[^\s/?&#=\"']++")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONG_RUN = re.compile(r"(?<!sha256:)(?<![A-Za-z0-9])[A-Za-z0-9]{12,}+")
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z])|[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])")


def is_named_as_key(name: str, value: str) -> bool:
    """Whether the name of this variable, header or option says that its value is a key."""
    words = normalise(name).split("_")
    is_named = is_credential_name(name) or not _KEY_WORDS.isdisjoint(words)
    return is_named and words[0] != "no" and not (_NOT_A_KEY.fullmatch(value) or is_path(value))


def is_path(text: str) -> bool:
    """Whether this is an absolute path on this host. A key or a command line may start with '/'."""
    in_folder = re.fullmatch(r"(/[^/].*)/[\w.-]*", text)
    return text.startswith("/") and os.access(in_folder[1] if in_folder else text, os.F_OK)


def key_spans(text: str) -> list[Span]:
    """Where `text` holds a key, by its form or by the name before it."""
    if is_path(text):
        return []
    users = [found.span(found.lastindex or 0) for found in _URL_USER.finditer(text)]
    # Only the password of a URL is taken, so that the user and the host can be reviewed.
    known = (s for s in credential_spans(text) if not any(s[0] < a < s[1] for a, _ in users))
    named = (
        found.span(3)
        for found in _ASSIGNMENT.finditer(text)
        if is_named_as_key(found[1] or found[2], found[3])
    )
    if origin := _URL_ORIGIN.search(text):
        random = [p.span() for p in _URL_PART.finditer(text, origin.end()) if _is_random(p[0])]
    else:
        random = [word.span() for word in re.finditer(r"\S+", text) if _is_random(word[0])]
    return list(merged(sorted(chain(users, known, named, random))))


def _is_random(text: str) -> bool:
    return bool(_UUID.search(text)) or any(
        len(_CHANGE_OF_KIND.findall(run)) >= 4 or (len(run) >= 16 and not run.isalpha())
        for run in _LONG_RUN.findall(text)
    )
