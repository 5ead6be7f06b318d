"""The audit tables. They hold names as text, so that the history remains after a deletion.

To add a column to a log, make it nullable and add it to a new seal format in `audit.seals`.
"""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from runtime.models import InternalModel

# The events that change how the gateway is set up, rather than report on its use.
CONFIGURATION = Q(
    action__regex=r"^(?!backup\.|ticket\.)\w+\."
    r"(create|update|remove|hand_over|set|set_secret|password|rotate|revoke|expire|grant|end)$"
)


class Status(models.TextChoices):
    OK = "ok"
    ERROR = "error"
    UNKNOWN = "unknown"
    REPLAYED = "replayed"
    AWAITING_APPROVAL = "awaiting_approval"
    QUEUED = "queued"
    RUNNING = "running"


def _index_with_time(column: str, name: str, condition: Q | None = None) -> models.Index:
    return models.Index(fields=[column, "timestamp"], name=name, condition=condition)


class CallRecord(models.Model):
    """A call's state when it was answered. A deferred call gets another row when it ends."""

    # When the call began, which for an approved call may be days before the row is written.
    timestamp = models.DateTimeField()
    call_id = models.UUIDField()
    # The call that this one repeats, confirms, or is nested in.
    parent_call_id = models.UUIDField(null=True)
    trace_id = models.TextField()
    session_id = models.TextField()
    door = models.TextField()
    agent_name = models.TextField()
    key_id = models.TextField()
    user_id = models.TextField()
    # What changed the agent's rights for this call: a token's claims or a role.
    narrowing = models.JSONField(null=True)
    tool_name = models.TextField()
    version = models.IntegerField(null=True)
    connector = models.TextField()
    input_args = models.JSONField(null=True)
    args_digest = models.TextField()
    output_summary = models.TextField()
    status = models.TextField(choices=Status)
    error_code = models.TextField()
    rule = models.TextField()
    attempts = models.IntegerField()
    approvers = models.JSONField()
    # What was charged. A settlement's row has 0, since the row before it has the call's cost.
    cost = models.FloatField()
    duration_ms = models.BigIntegerField()

    # These are null in rows that were written before the column existed.
    tenant = models.TextField(null=True)  # noqa: DJ001
    # Whether a token bound `user_id`. If not, it is only the agent's own hint.
    user_verified = models.BooleanField(null=True)
    rejected_by = models.TextField(null=True)  # noqa: DJ001
    # For a row that settles an unknown outcome, the person or the check that did.
    settled_by = models.TextField(null=True)  # noqa: DJ001
    # The status of the upstream's error. It is also null when there was no such error.
    upstream_status = models.IntegerField(null=True)
    # Whether `input_args` are the validated arguments, and not the ones that the agent gave.
    args_validated = models.BooleanField(null=True)
    # The `Session.key` whose labels the call saw. It is null while no rule can add a label.
    session_key = models.TextField(null=True)  # noqa: DJ001
    # The session's labels when the call was checked, and those of its data. Null stands for none.
    session_labels = models.JSONField(null=True)
    data_labels = models.JSONField(null=True)

    class Meta:
        default_permissions = ("view",)
        # Each index slows every call, so the partial ones leave out the most common value.
        indexes = [
            models.Index(fields=["timestamp"], name="records_by_time"),
            models.Index(fields=["call_id"], name="records_by_call"),
            models.Index(fields=["trace_id"], name="records_by_trace"),
            _index_with_time("agent_name", "records_by_agent"),
            _index_with_time("tool_name", "records_by_tool"),
            _index_with_time("connector", "records_by_connector"),
            _index_with_time("user_id", "records_by_user", ~Q(user_id="")),
            _index_with_time("status", "records_by_status", ~Q(status="ok")),
            _index_with_time("error_code", "records_by_error", ~Q(error_code="")),
            _index_with_time("session_key", "records_by_session", Q(session_key__isnull=False)),
        ]

    def __str__(self) -> str:
        return f"{self.agent_name} → {self.tool_name}"


class Event(models.Model):
    """Anything audited that is not a call: a change, a decision, an export, a failed login."""

    timestamp = models.DateTimeField(default=timezone.now)
    actor = models.TextField()
    action = models.TextField()
    subject = models.TextField()
    # For a change, `before` and `after`.
    details = models.JSONField(default=dict)

    class Meta:
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["timestamp"], name="events_by_time"),
            models.Index(fields=["timestamp"], name="changes_by_time", condition=CONFIGURATION),
            models.Index(
                fields=["action"], name="events_by_action", opclasses=["text_pattern_ops"]
            ),
            _index_with_time("subject", "events_by_subject"),
            _index_with_time("actor", "events_by_actor"),
        ]

    def __str__(self) -> str:
        return f"{self.action} {self.subject}"


Log = type[CallRecord] | type[Event]

LOGS: dict[str, Log] = {"calls": CallRecord, "events": Event}


class Seal(InternalModel):
    """A signed link of one log's chain: that log's rows with `after_id < id <= last_id`."""

    log = models.TextField()
    number = models.BigIntegerField()
    # Says which columns the digests cover; see `audit.seals.FORMATS`.
    format = models.SmallIntegerField()
    sealed_at = models.DateTimeField()
    after_id = models.BigIntegerField()
    last_id = models.BigIntegerField()
    # All of its rows are of one month, so that retention drops all of them or none.
    month = models.DateField()
    # The id and digest of each row.
    entries = models.BinaryField()
    # Set only on a retention note, which is a seal with no rows. It holds the month `before`
    # which rows were dropped, and the number of the seal at which the chain `resumes`.
    dropped = models.JSONField(null=True)
    previous = models.TextField()
    signature = models.TextField()

    class Meta(InternalModel.Meta):
        constraints = [models.UniqueConstraint(fields=["log", "number"], name="one_chain_per_log")]
        indexes = [
            models.Index(
                fields=["log"], name="retention_notes", condition=Q(dropped__isnull=False)
            ),
            models.Index(fields=["log", "last_id"], name="seals_by_row"),
        ]

    def __str__(self) -> str:
        return f"{self.log} seal {self.number}"


class VerificationRun(InternalModel):
    """One row: the latest verification that a person asked for. The worker carries it out."""

    # A `verification_runs.Report`. It is encrypted, so that the database's owner cannot edit it.
    encrypted_report = models.TextField()
    # When a worker may take its next step. It is null once the run has ended.
    due_at = models.DateTimeField(null=True)

    class Meta(InternalModel.Meta):
        verbose_name = "verification"


class Cursor(InternalModel):
    """How far one consumer has read one log. Only `audit.cursors` changes it."""

    consumer = models.TextField()
    log = models.TextField()
    last_id = models.BigIntegerField(db_default=0, default=0)
    # Only shipping uses these two. It also sends the seals, and some seals cover no rows.
    seal_number = models.BigIntegerField(db_default=0, default=0)
    # Until then, a worker is sending the next batch, or is waiting to retry it.
    leased_until = models.DateTimeField(null=True)

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["consumer", "log"], name="one_cursor_per_consumer")
        ]


class Rollup(InternalModel):
    """Totals of the calls to one connector, in one step of a period or in the whole period."""

    period = models.TextField()
    start = models.DateTimeField()
    # Empty for all of those calls. Otherwise it is "capability" or "agent", and `name` says which.
    facet = models.TextField()
    connector = models.TextField()
    name = models.TextField()
    calls = models.BigIntegerField()
    errors = models.BigIntegerField()
    denials = models.BigIntegerField()
    # How many of the calls `duration_ms` is summed over.
    timed = models.BigIntegerField()
    duration_ms = models.BigIntegerField()
    cost = models.DecimalField(max_digits=40, decimal_places=8)

    class Meta(InternalModel.Meta):
        db_table = "audit_tally"
        constraints = [
            models.UniqueConstraint(
                fields=["period", "facet", "start", "connector", "name"], name="one_tally_each"
            )
        ]
