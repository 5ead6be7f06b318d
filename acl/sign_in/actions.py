"""Changes to people's connected clients. Each checks its actor and writes its audit row."""

from django.db import transaction

from accounts.actors import PersonActor
from acl.sign_in.models import ClientConnection
from audit.writer import record_event
from runtime.actors import Actor


@transaction.atomic
def end_connection(connection: ClientConnection, *, actor: Actor) -> None:
    """A person may end their own connection. Its tokens stop working from the next call."""
    if not (isinstance(actor, PersonActor) and actor.user.pk == connection.person_id):
        actor.require("delete", ClientConnection)
    deleted, _ = ClientConnection.objects.filter(pk=connection.pk).delete()
    if deleted:
        record_event(
            actor,
            "client.revoke",
            connection.person.username,
            connection=connection.id,
            agent=connection.agent.name,
            client_id=connection.client_id,
            client_name=connection.client_name,
        )
