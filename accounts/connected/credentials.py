"""Connected accounts as the path of a call needs them: decrypted, and cached in each process."""

import math
import time
from collections import defaultdict

from django.db.models import F, Q

from accounts.connected.models import ConnectedAccount
from accounts.person_cache import MAX_PEOPLE, cached_by_person
from connectors.base import AccountToken
from connectors.redaction import Redactor
from registry.catalogue import CompiledConnector
from runtime import resources

# The username under which shared accounts are cached. No person has it.
SHARED = ""
_REFRESH_EARLY_S = 60


class Account:
    """One state of a connected account. New tokens make a new object."""

    __slots__ = (
        "_redactors",
        "_replaced",
        "_tokens",
        "expires_at",
        "id",
        "origin",
        "refresh_at",
        "token",
    )

    def __init__(self, row: ConnectedAccount, before: "Account | None") -> None:
        """`before` is the last state that this process knew of the same row."""
        tokens, issued_at = row.tokens(), row.connected_at.timestamp()
        self.id: int = row.pk
        self.origin = row.origin
        self.token = AccountToken(tokens.access_token, row.person_id, (row.pk, issued_at))
        self._tokens: tuple[str, ...] = (tokens.access_token, tokens.refresh_token or "")
        self._replaced: tuple[str, ...] = ()
        # A connector's redactor, and the one that was made from it.
        self._redactors: tuple[Redactor, Redactor] | None = None
        if before and before._tokens == self._tokens:
            self._replaced, self._redactors = before._replaced, before._redactors
        elif before:
            self._replaced = before._tokens
        was_refreshed = before and (self._replaced or before.refresh_at <= time.time())
        if before and was_refreshed and before.token.account == self.token.account:
            issued_at = time.time()
        self.expires_at = row.expires_at.timestamp() if row.expires_at else math.inf
        # A short-lived token is used for half of its life, so that not every call refreshes it.
        early = min(_REFRESH_EARLY_S, max(self.expires_at - issued_at, 0) / 2)
        self.refresh_at: float = self.expires_at - (early if tokens.refresh_token else 0)

    def redactor(self, connector: CompiledConnector) -> Redactor:
        """It removes the connector's secrets, and this account's current and previous tokens."""
        if self._redactors is None or self._redactors[0] is not connector.redact:
            own = connector.redact.including((*self._tokens, *self._replaced))
            self._redactors = connector.redact, own
        return self._redactors[1]


async def account_of(username: str, connector: CompiledConnector) -> Account | None:
    """The account, unless it was connected while the connector had another origin."""
    accounts = await _cached(username)
    account = accounts.get(connector.id) if accounts else None
    return account if account and account.origin == connector.origin else None


class _LastSeen(dict[int, Account]):
    """The last state of each row. It outlives the cache's entry, which a refresh drops."""


def _load(usernames: list[str]) -> dict[str, dict[int, Account]]:
    wanted = Q(person__username__in=usernames)
    if SHARED in usernames:
        wanted |= Q(person__isnull=True)
    last_seen = resources.get(_LastSeen)
    if len(last_seen) >= MAX_PEOPLE:
        last_seen.clear()
    found: dict[str, dict[int, Account]] = defaultdict(dict)
    for row in ConnectedAccount.objects.filter(wanted).annotate(username=F("person__username")):
        account = last_seen[row.pk] = Account(row, last_seen.get(row.pk))
        found[row.username or SHARED][row.connector_id] = account
    return found


_cached = cached_by_person(_load)
