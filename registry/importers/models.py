"""The stored state of imports: what upstreams offer, and the wizard's previews."""

from django.conf import settings
from django.db import models

from registry.models import Connector
from runtime.fields import DocumentField
from runtime.models import InternalModel


class Offer(InternalModel):
    """What a watched upstream offered when it was last asked. Agents never see it."""

    connector = models.OneToOneField(Connector, models.CASCADE, related_name="offer")
    # For each operation, the digests that importing it now would write.
    digests = DocumentField()
    # The operations that were on offer at the last import, whether or not they were chosen.
    reviewed = DocumentField()

    def __str__(self) -> str:
        return str(self.connector)


class Declined(InternalModel):
    """The operations that a connector's last import offered, and that were not chosen."""

    connector = models.OneToOneField(Connector, models.CASCADE, primary_key=True, related_name="+")
    operations = DocumentField()


class Preview(InternalModel):
    """A proposal as it was shown to one person, so that exactly that is applied."""

    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    # None when the import would create it.
    connector = models.ForeignKey(Connector, models.CASCADE, null=True, related_name="+")
    proposal = DocumentField()
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return str(self.proposal["connector"]["name"])
