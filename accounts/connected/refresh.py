"""Refreshing an account's tokens once, however many processes need them."""

from django.db import transaction

from accounts.connected.actions import record_account_event
from accounts.connected.models import ConnectedAccount
from runtime.actors import GATEWAY


@transaction.atomic
def refresh(account_id: int, stale_access_token: str) -> ConnectedAccount | None:
    """The account with a newer token, or None if it is gone. Raises `NotSent` in an outage."""
    account = ConnectedAccount.objects.select_for_update().filter(pk=account_id).first()
    if account is None or account.tokens().access_token != stale_access_token:
        return account
    record_account_event(GATEWAY, "account.expire", account)
    account.delete()
    return None
