"""Refreshing an account's tokens once, however many processes need them."""

from django.db import OperationalError, transaction
from psycopg.errors import LockNotAvailable

from accounts.connected.actions import record_account_event
from accounts.connected.models import ConnectedAccount, UpstreamClient
from connectors.base import NotSent
from runtime.actors import GATEWAY
from runtime.orm_threads import execute

# This is longer than one request to a token endpoint can take.
LOCK_TIMEOUT_S = 15


def refresh(account_id: int, stale_access_token: str) -> ConnectedAccount | None:
    """The account with a newer token, or None if it is gone. Raises `NotSent` in an outage.

    A refresh token may work only once, so the row stays locked until its successor is stored.
    """
    rows = ConnectedAccount.objects.select_for_update().filter(pk=account_id)
    try:
        with transaction.atomic():
            execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'")
            account = rows.first()
            # Nothing may stop the new tokens from being stored.
            execute("SET LOCAL lock_timeout = 0")
            if account is None or account.tokens().access_token != stale_access_token:
                return account
            if reason := _renew(account):
                record_account_event(GATEWAY, "account.expire", account, reason=reason)
                account.delete()
                return None
            return account
    except OperationalError as error:
        if isinstance(error.__cause__, LockNotAvailable):
            raise NotSent("its token endpoint did not answer in time") from None
        raise


def _renew(account: ConnectedAccount) -> str | None:
    """Store new tokens, or return the reason why there will never be any."""
    client, refresh_token = account.client, account.tokens().refresh_token
    auth = account.connector.spec().account_auth()
    if not (client and refresh_token and auth and auth.type == "user_oauth"):
        return "its token no longer works, and cannot be refreshed"
    # Authlib is loaded only by the processes that need it.
    from accounts.connected import oauth, registration
    from accounts.connected.upstream import Upstream

    upstream = Upstream(account.connector)
    if not oauth.is_current(upstream, client):
        return "the connector has another address or client"
    try:
        issued = oauth.refresh_tokens(upstream, client, refresh_token)
    except oauth.Refused as error:
        # An operator can correct a configured secret, but a lost registration never comes back.
        if error.of_client and client.source == UpstreamClient.Source.REGISTERED:
            registration.forget(client)
        elif not error.of_grant:
            raise
        return str(error)
    account.encrypted_tokens, account.expires_at = issued.tokens.encrypted(), issued.expires_at
    account.save(update_fields=["encrypted_tokens", "expires_at"])
    return None
