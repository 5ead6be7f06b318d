from django.db import migrations

# All rows of a call have one timestamp, so each function reads only that month's partition.
FUNCTIONS = {
    "audit_last_row": ("bigint", "max(id)"),
    "audit_call_cost": ("double precision", "max(cost)"),
}


class Migration(migrations.Migration):
    dependencies = [("audit", "0008_verification_run")]

    operations = [
        migrations.RunSQL(
            [
                f"""
                CREATE FUNCTION {name}(uuid, timestamptz) RETURNS {kind}
                LANGUAGE sql STABLE PARALLEL SAFE COST 5 AS $$
                    SELECT {value} FROM (
                        -- With OFFSET, Postgres cannot look for the maximum along the index of ids.
                        SELECT id, cost FROM audit_callrecord
                        WHERE call_id = $1 AND timestamp = $2 OFFSET 0
                    ) AS own
                $$
                """
            ],
            f"DROP FUNCTION {name}",
        )
        for name, (kind, value) in FUNCTIONS.items()
    ]
