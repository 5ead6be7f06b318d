"""The gateway's public addresses for connecting an account at one connector."""

from urllib.parse import quote

from django.conf import settings


def connect_url(connector: str) -> str:
    return f"{settings.REACH_PUBLIC_URL}/me/connect/{quote(connector)}/"


def redirect_uri(connector: str) -> str:
    """Each connector has its own, so one server's answer cannot pass for another's."""
    return f"{connect_url(connector)}callback/"


def document_url(connector: str) -> str:
    """Where the client ID metadata document is."""
    return f"{connect_url(connector)}client.json"
