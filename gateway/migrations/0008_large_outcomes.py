import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gateway", "0007_storage_quota")]

    operations = [
        migrations.AddField("blob", "digest", models.TextField(db_index=True, null=True)),
        migrations.AddField("call", "max_result_chars", models.BigIntegerField(null=True)),
        migrations.CreateModel(
            name="OutcomeFrame",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("part", models.TextField()),
                ("number", models.IntegerField()),
                ("encrypted_data", models.BinaryField()),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="gateway.call"
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("part", "number"), name="one_frame_each")
                ],
            },
        ),
    ]
