"""The gateway's tables: stored calls, files, budgets and call counts."""

from typing import Any

import msgspec
from django.db import models
from django.db.models import Q

from acl.models import Owned
from acl.requirements import Requirement
from connectors.files import FILE_PREFIX
from gateway import outcomes
from gateway.outcomes import Metadata, Outcome
from runtime import keyring
from runtime.models import InternalModel


class State(models.TextChoices):
    AWAITING_APPROVAL = "awaiting_approval"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


PENDING = (State.AWAITING_APPROVAL, State.QUEUED, State.RUNNING)
# The calls that have taken effect, may have, or still may.
MAY_APPLY = Q(may_have_applied=True) | Q(state__in=PENDING)

_decode_outcome = msgspec.json.Decoder(Outcome).decode


class Call(Owned):
    """A write or a deferred call, stored before anything is sent. A plain read has no such row.

    Only `calls.admission` inserts one, and only `calls.transitions` changes its state.
    """

    id = models.UUIDField(primary_key=True)
    state = models.TextField(choices=State)
    agent_name = models.TextField()
    user_hint = models.TextField()
    capability = models.TextField()
    connector = models.TextField()
    effect = models.TextField()
    interface = models.TextField()
    session_id = models.TextField()
    # For a nested call, the first call of its chain.
    root_id = models.UUIDField(null=True)
    deferred = models.BooleanField()
    # Lower goes first.
    priority = models.SmallIntegerField()
    # How often a worker has taken it. A move made under an earlier claim is void.
    claims = models.IntegerField()

    # Digests: of the owner and message_id; of the request as it came; and of what will be
    # sent, for the calls that an identical one holds back.
    message_key = models.TextField(null=True)  # noqa: DJ001
    request_digest = models.TextField()
    fingerprint = models.TextField(null=True)  # noqa: DJ001

    encrypted_arguments = models.TextField()
    encrypted_outcome = models.TextField(null=True)  # noqa: DJ001
    # Whether it has ended and took effect, or may have.
    may_have_applied = models.BooleanField(db_default=False)
    # For a write with a `confirm` check that other writes can share: a digest of the check's read,
    # and when that read showed the expectation to be false, if it did.
    check_key = models.TextField(null=True)  # noqa: DJ001
    unmet_at = models.DateTimeField(null=True)
    # Its audit row, masked and ready, so that any process can finish it with no catalogue.
    record = models.JSONField()
    # `Tool.terms` when it was accepted.
    terms = models.TextField()
    # The approvals that it was held for. It is null for a call of release 0.1.0.
    requirements = models.JSONField(null=True)
    # Whether its person had to confirm it, and its caller has not been given its outcome yet.
    uncollected = models.BooleanField(db_default=False)
    # The budgets that paid for it.
    charged = models.JSONField()
    # The length past which its request asked for a summary. Polls keep to it too.
    max_result_chars = models.BigIntegerField(null=True)
    # Its reply's metadata, as far as it was known on acceptance and approval.
    metadata = models.JSONField()

    created_at = models.DateTimeField()
    start_by = models.DateTimeField()
    decided_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    # Queued: when it may run. Running: when its lease ends. Unknown: when to check on it.
    due_at = models.DateTimeField(null=True)
    wants_callback = models.BooleanField()
    callback_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ("view",)
        permissions = [("resolve_call", "Can settle calls whose outcome is unknown")]
        constraints = [
            models.UniqueConstraint(
                fields=["message_key"],
                condition=Q(message_key__isnull=False),
                name="one_call_per_message",
            )
        ]
        indexes = [
            models.Index(fields=["created_at"], name="calls_by_age"),
            models.Index(fields=["root_id"], condition=Q(root_id__isnull=False), name="chains"),
            models.Index(
                fields=["priority", "due_at"], condition=Q(state="queued"), name="call_queue"
            ),
            models.Index(
                fields=["state", "due_at"],
                condition=Q(state__in=["running", "unknown"]),
                name="calls_to_watch",
            ),
            models.Index(
                fields=["callback_at"], condition=Q(callback_at__isnull=False), name="callbacks_due"
            ),
            models.Index(
                fields=["fingerprint", "state", "session_id", "finished_at"],
                name="identical_calls",
            ),
            models.Index(
                fields=["fingerprint", "decided_at"],
                condition=Q(decided_at__isnull=False),
                name="identical_decided_calls",
            ),
            models.Index(
                fields=["check_key", "state", "finished_at"],
                condition=Q(check_key__isnull=False),
                name="calls_by_check",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.agent_name} → {self.capability}"

    @property
    def call_id(self) -> str:
        return str(self.id)

    @property
    def pending(self) -> bool:
        return self.state in PENDING

    def arguments(self) -> dict[str, Any]:
        return msgspec.json.decode(keyring.current().decrypt(self.encrypted_arguments), type=dict)

    def outcome(self) -> Outcome:
        """Its reply as it now stands. A caller gets it only through `results.release`."""
        if self.encrypted_outcome is not None:
            return _decode_outcome(keyring.current().decrypt(self.encrypted_outcome))
        outcome = outcomes.pending(self.state, self.call_id, self.held_for())
        outcome.metadata = Metadata(**self.metadata, confirm_url=outcome.metadata.confirm_url)
        return outcome

    def held_for(self) -> list[Requirement]:
        return msgspec.convert(self.requirements or [], list[Requirement])


class OutcomeFrame(InternalModel):
    """A piece of a large part of a call's outcome. Only `results.stored_parts` uses it."""

    call = models.ForeignKey(Call, models.CASCADE)
    part = models.TextField()
    number = models.IntegerField()
    encrypted_data = models.BinaryField()

    class Meta(InternalModel.Meta):
        constraints = [models.UniqueConstraint(fields=["part", "number"], name="one_frame_each")]


class MessageAlias(InternalModel):
    """A message that was answered with an earlier, identical call's reply."""

    message_key = models.TextField(primary_key=True)
    call = models.ForeignKey(Call, models.CASCADE)


class BlobState(models.TextChoices):
    WRITING = "writing"
    STORED = "stored"
    # It is no longer counted, and its bytes are to be deleted.
    DISCARDED = "discarded"


class StoredBlobs(models.Manager["Blob"]):
    def get_queryset(self) -> models.QuerySet["Blob"]:
        return super().get_queryset().filter(state=BlobState.STORED)


class Blob(Owned):
    """A file or a large result. Its bytes are in Django's storage, under its id."""

    id = models.TextField(primary_key=True)
    # Where it came from; empty for an upload.
    capability = models.TextField()
    session_id = models.TextField()
    is_result = models.BooleanField(default=False)
    call_id = models.TextField(default="")
    # For a result, a digest of its call and its content, by which later polls find it.
    digest = models.TextField(null=True, db_index=True)  # noqa: DJ001
    # An `outcomes.Handling`. Its bytes were redacted as that says before they were stored.
    handling = models.JSONField(default=dict)
    name = models.TextField()
    content_type = models.TextField()
    # While it is being written, this is the room that is reserved for it.
    size = models.BigIntegerField()
    # Only `results.quota` changes it.
    state = models.TextField(choices=BlobState, default=BlobState.STORED)
    expires_at = models.DateTimeField(db_index=True)

    objects = StoredBlobs()
    in_any_state = models.Manager["Blob"]()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["agent_id", "tenant", "user", "expires_at"],
                condition=Q(state="stored") & ~Q(capability=""),
                name="results_by_age",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_upload(self) -> bool:
        return not self.capability

    def described(self) -> dict[str, Any]:
        """What stands for it in a reply."""
        return {
            "file": FILE_PREFIX + self.id,
            "name": self.name,
            "content_type": self.content_type,
            "size": self.size,
            "expires_at": self.expires_at.isoformat(timespec="seconds"),
        }


class StorageUse(Owned):
    """How many bytes of files and results one owner has. Only `results.quota` changes it."""

    total = models.BigIntegerField()
    uploads = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["agent_id", "tenant", "user"], name="one_use_each")
        ]


class SessionLabel(Owned):
    """One label of one session. Only `checks.labels` adds one."""

    # A digest of the owner and the session's id.
    session_key = models.TextField()
    session_id = models.TextField()
    label = models.TextField()
    # The call whose data brought it.
    call_id = models.TextField()
    capability = models.TextField()
    created_at = models.DateTimeField()
    # When the session last made a call, to within two minutes.
    last_call_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["session_key", "label"], name="one_label_each")
        ]
        indexes = [models.Index(fields=["user"], name="labels_by_user")]

    def __str__(self) -> str:
        return self.label


class LabelChanges(InternalModel):
    """One row, which counts the changes to labels, so that each process can cache them."""

    count = models.BigIntegerField()
    # The count at the latest change to the labels of each agent, by its id, and of "all" at once.
    by_agent = models.JSONField(default=dict)


class Spend(InternalModel):
    """What has been taken from one budget: an agent's day, say, or one of its sessions."""

    key = models.TextField(primary_key=True)
    spent = models.DecimalField(max_digits=48, decimal_places=24)
    updated_at = models.DateTimeField()


# The upper bounds of the latency histogram.
BUCKETS_MS = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 60_000]
# The bucket of the calls whose latency is not measured.
NOT_TIMED = -1


class CallCount(InternalModel):
    """How many calls to a connector have ended with one outcome, in one latency bucket."""

    connector = models.TextField()
    status = models.TextField()
    error_code = models.TextField()
    bucket = models.SmallIntegerField()
    calls = models.BigIntegerField()
    total_ms = models.BigIntegerField()

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["connector", "status", "error_code", "bucket"], name="one_count_each"
            )
        ]
