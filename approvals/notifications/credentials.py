"""A channel's URL and secret: validating them, and loading them to send a notification."""

from dataclasses import dataclass, field

import msgspec
from django.utils.translation import gettext as _
from pydantic import TypeAdapter, ValidationError

from approvals.notifications.models import Channel, ChannelSecret
from approvals.notifications.specs import ChannelSpec, MailSpec
from connectors import webhooks
from connectors.egress import WebUrl
from registry import entry_secrets
from runtime.errors import ConfigError


@dataclass(frozen=True)
class Credentials:
    url: str = field(default="", repr=False)
    # Signs a hook's messages, or logs in to a mail server.
    secret: str = field(default="", repr=False)


def check(spec: ChannelSpec, credentials: Credentials) -> None:
    """Raise `ConfigError` if they do not fit the channel. No error quotes a credential."""
    if isinstance(spec, MailSpec):
        if bool(spec.smtp().user) != bool(credentials.secret):
            raise ConfigError(
                _("A user in the server's URL and a password go together."), ("secret",)
            )
        return
    try:
        TypeAdapter(WebUrl).validate_python(credentials.url)
    except ValidationError:
        rule = _(
            "Give an http:// or https:// URL with no login, at no link-local or metadata address."
        )
        raise ConfigError(rule, ("url",)) from None
    if spec.type == "webhook":
        webhooks.check_secret(credentials.secret)


def load_credentials(channel: Channel) -> Credentials:
    """Raises `ConfigError` if the channel has no usable credentials."""
    spec = channel.spec()
    if variables := spec.variables():
        values = {key: entry_secrets.from_environment(name) for key, name in variables.items()}
        credentials = Credentials(**values)
    elif isinstance(spec, MailSpec) and not spec.smtp().user:
        credentials = Credentials()
    elif stored := entry_secrets.load(ChannelSecret, channel):
        credentials = msgspec.json.decode(stored, type=Credentials)
    elif isinstance(spec, MailSpec):
        raise ConfigError(_("No password has been entered for this server."))
    else:
        raise ConfigError(_("Its URL has not been entered."))
    check(spec, credentials)
    return credentials
