from django.db import migrations, models

COUNT_STORED_FILES = """
    INSERT INTO gateway_storageuse (agent_id, tenant, "user", total, uploads)
    SELECT agent_id, tenant, "user", sum(greatest(size, 4096)),
        coalesce(sum(greatest(size, 4096)) FILTER (WHERE capability = ''), 0)
    FROM gateway_blob GROUP BY 1, 2, 3
"""


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0006_call_uncollected"),
    ]

    operations = [
        migrations.CreateModel(
            name="StorageUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent_id", models.BigIntegerField()),
                ("tenant", models.TextField()),
                ("user", models.TextField()),
                ("total", models.BigIntegerField()),
                ("uploads", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="blob",
            name="state",
            field=models.TextField(
                choices=[("writing", "Writing"), ("stored", "Stored"), ("discarded", "Discarded")],
                default="stored",
            ),
        ),
        migrations.AddIndex(
            model_name="blob",
            index=models.Index(
                condition=models.Q(
                    ("state", "stored"), models.Q(("capability", ""), _negated=True)
                ),
                fields=["agent_id", "tenant", "user", "expires_at"],
                name="results_by_age",
            ),
        ),
        migrations.AddConstraint(
            model_name="storageuse",
            constraint=models.UniqueConstraint(
                fields=("agent_id", "tenant", "user"), name="one_use_each"
            ),
        ),
        migrations.RunSQL(COUNT_STORED_FILES, migrations.RunSQL.noop),
    ]
