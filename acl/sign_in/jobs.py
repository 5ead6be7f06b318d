"""The clean-up of old codes, idle connections and unused clients."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from acl.sign_in.actions import end_connection
from acl.sign_in.models import AuthorizationCode, Client, ClientConnection
from runtime.actors import GATEWAY

# A used code is kept for this long after it expires, so that its reuse is detected.
KEEP_CODES = timedelta(days=1)
MAX_IDLE = timedelta(days=90)
# Anyone can register a client, so those that nobody has allowed are limited in age and number.
KEEP_NEW_CLIENTS = timedelta(days=7)
MAX_NEW_CLIENTS = 10_000
# A client keeps its id after its connection has ended, and uses it to sign in again.
KEEP_ALLOWED_CLIENTS = timedelta(days=365)


def delete_unused() -> None:
    now = timezone.now()
    AuthorizationCode.objects.filter(expires_at__lt=now - KEEP_CODES).delete()

    connections = ClientConnection.objects.alias(active_at=Coalesce("last_used_at", "created_at"))
    for idle in connections.filter(active_at__lt=now - MAX_IDLE).select_related("person", "agent"):
        end_connection(idle, actor=GATEWAY, reason=f"It was not used for {MAX_IDLE.days} days.")

    newest = Client.objects.filter(last_allowed_at=None).order_by("-created_at")[:MAX_NEW_CLIENTS]
    too_old_or_many = Q(created_at__lt=now - KEEP_NEW_CLIENTS) | ~Q(pk__in=newest.values("pk"))
    unused = Q(too_old_or_many, last_allowed_at=None)
    unused |= Q(last_allowed_at__lt=now - KEEP_ALLOWED_CLIENTS)
    connected = Exists(ClientConnection.objects.filter(client_id=OuterRef("pk")))
    Client.objects.filter(unused, ~connected).only("pk").delete()
