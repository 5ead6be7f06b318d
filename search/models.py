"""The tables of search, and the name and status of its embedding model.

The data is derived, so only the learned experience can be lost.
"""

from django.conf import settings
from django.db import models
from yarl import URL

from acl.models import Agent
from runtime.models import InternalModel

NO_MODEL = "none"


class Embedder(InternalModel):
    """An embedding model that a search has asked for. The worker uses no other model."""

    name = models.TextField(primary_key=True)
    # Why it cannot be used, as reported by the last process that tried.
    problem = models.TextField(db_default="")
    # The worker that is embedding the catalogue.
    holder = models.TextField(db_default="")
    held_until = models.DateTimeField(null=True)


class Embedding(InternalModel):
    """A capability's vector, which is valid while the digest of its passages is the same."""

    embedder = models.TextField()
    digest = models.TextField()
    vector = models.BinaryField()

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["embedder", "digest"], name="one_vector_each")
        ]


class CapabilityHealth(InternalModel):
    """The outcomes of the latest calls to one version of a capability."""

    capability = models.TextField(primary_key=True)
    version = models.IntegerField()
    # Each item is a `health.Sample`, oldest first.
    samples = models.JSONField()
    failing = models.BooleanField()
    # How far the audit log had been read. A process asks only for rows newer than it holds.
    last_id = models.BigIntegerField(db_index=True)
    expires_at = models.DateTimeField()

    class Meta(InternalModel.Meta):
        db_table = "search_pulse"


class RoutedIntent(InternalModel):
    """An intent that an agent asked about."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="+")
    # The result of `learning.audience_of` for its caller.
    audience = models.JSONField()
    trace_id = models.TextField(db_index=True)
    # The text is masked, and the vector is made from the masked text.
    intent = models.TextField()
    embedder = models.TextField()
    vector = models.BinaryField()
    candidates = models.JSONField()
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.trace_id


class Experience(InternalModel):
    """The outcome of calling one capability for an intent."""

    routed_intent = models.ForeignKey(RoutedIntent, models.CASCADE, db_index=False)
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="+", db_index=False)
    capability = models.TextField()
    worked = models.BooleanField(default=False)
    # The error of the latest call that failed.
    cause = models.TextField(default="")

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["routed_intent", "capability"], name="one_experience_each"
            )
        ]
        indexes = [models.Index(fields=["agent", "routed_intent"], name="experiences_by_agent")]

    def __str__(self) -> str:
        return self.capability


def is_endpoint(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def model_name() -> str:
    """The name to store and show. An endpoint's URL may hold a key, so only its host is kept."""
    name: str = settings.REACH_SEARCH_MODEL
    return f"{URL(name).host}#{URL(name).fragment}" if is_endpoint(name) else name


def model_problem() -> str:
    """Why the model cannot be used. Empty if it can, or if nobody has searched yet."""
    name = model_name()
    if name == NO_MODEL:
        return f"REACH_SEARCH_MODEL={NO_MODEL}"
    failed = Embedder.objects.filter(pk=name).exclude(problem="").first()
    return f"{name}: {failed.problem}" if failed else ""
