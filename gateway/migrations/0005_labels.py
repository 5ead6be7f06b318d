from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0004_audit_cursor"),
    ]

    operations = [
        migrations.CreateModel(
            name="LabelChanges",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("count", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="blob",
            name="call_id",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="blob",
            name="handling",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="call",
            name="requirements",
            field=models.JSONField(null=True),
        ),
        migrations.CreateModel(
            name="SessionLabel",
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
                ("session_key", models.TextField()),
                ("session_id", models.TextField()),
                ("label", models.TextField()),
                ("call_id", models.TextField()),
                ("capability", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("last_call_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["user"], name="labels_by_user")],
                "constraints": [
                    models.UniqueConstraint(fields=("session_key", "label"), name="one_label_each")
                ],
            },
        ),
    ]
