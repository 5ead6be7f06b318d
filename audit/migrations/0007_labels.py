from django.db import migrations, models

# It is replaced in place, so that the rights granted on it stay.
REPORT_CALLS = """
    CREATE OR REPLACE VIEW report_calls AS
    SELECT call_id, parent_call_id, trace_id, session_id, timestamp, door, agent_name, user_id,
        tool_name, version, connector, status, error_code, rule, attempts, approvers,
        CASE WHEN settled_by <> '' THEN (
            SELECT max(cost) FROM audit_callrecord AS every WHERE every.call_id = call.call_id
        ) ELSE cost END AS cost,
        duration_ms, tenant, user_verified, rejected_by, settled_by, upstream_status,
        session_key, session_labels, data_labels
    FROM audit_callrecord AS call
    WHERE status NOT IN ('awaiting_approval', 'queued', 'running') AND (
        status <> 'unknown' OR NOT EXISTS (
            SELECT FROM audit_callrecord AS later
            WHERE later.call_id = call.call_id AND later.id > call.id
                AND later.status IN ('ok', 'error', 'unknown')
        )
    )
"""


class Migration(migrations.Migration):
    dependencies = [("audit", "0006_cursor")]

    operations = [
        migrations.AddField("callrecord", "session_key", models.TextField(null=True)),
        migrations.AddField("callrecord", "session_labels", models.JSONField(null=True)),
        migrations.AddField("callrecord", "data_labels", models.JSONField(null=True)),
        migrations.AddIndex(
            "callrecord",
            models.Index(
                fields=["session_key", "timestamp"],
                name="records_by_session",
                condition=models.Q(session_key__isnull=False),
            ),
        ),
        migrations.RunSQL([REPORT_CALLS]),
    ]
