"""The account with which an import, a test or the watcher contacts an upstream that needs one."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.connected.models import ConnectedAccount
from accounts.connected.refresh import refresh
from connectors.base import NotSent
from registry.importers import sources
from registry.specs import ConnectorSpec
from runtime.errors import ConfigError

Result = TypeVar("Result")

_RENEW_EARLY = timedelta(seconds=10)


class AccountNeeded(ConfigError):
    """`entry` is the connector's. It must be stored before an account can be connected."""

    def __init__(self, entry: dict[str, Any], *, is_stored: bool) -> None:
        super().__init__(_("This upstream needs an account, and none is connected."))
        self.entry, self.is_stored = entry, is_stored


def find(spec: ConnectorSpec, person: User | None) -> ConnectedAccount | None:
    """The shared account if the connector has one, and otherwise this person's own."""
    if (auth := spec.account_auth()) is None or not (auth.shared or person):
        return None
    owner = None if auth.shared else person
    accounts = ConnectedAccount.objects.filter(connector__name=spec.name, origin=spec.origin())
    return accounts.filter(person=owner).first()


def usable(account: ConnectedAccount | None, *, rejected: bool = False) -> ConnectedAccount | None:
    """The account, refreshed if its token has expired or was rejected. Raises `NotSent`."""
    if account is None:
        return None
    tokens = account.tokens()
    expired = account.expires_at and account.expires_at < timezone.now() + _RENEW_EARLY
    if expired or (rejected and tokens.refresh_token):
        return refresh(account.pk, tokens.access_token)
    return account


def contact(
    spec: ConnectorSpec,
    sender: sources.Sender,
    person: User | None,
    step: Callable[[sources.Sender], Result],
) -> Result:
    """Run a step that changes nothing, with the account's token if the connector needs one."""
    if spec.account_auth() is None:
        return step(sender)

    def attempt(account: ConnectedAccount | None) -> Result:
        if account is None:
            raise AccountNeeded(spec.document(), is_stored=True)
        return step(sender.with_token(account.tokens().access_token))

    try:
        account = usable(find(spec, person))
        try:
            return attempt(account)
        except sources.Unauthorized:
            if (renewed := usable(account, rejected=True)) is account:
                raise
            return attempt(renewed)
    except NotSent as error:
        raise sources.unusable(str(error)) from None
