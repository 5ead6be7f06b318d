from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0007_labels")]

    operations = [
        migrations.CreateModel(
            name="VerificationRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("encrypted_report", models.TextField()),
                ("due_at", models.DateTimeField(null=True)),
            ],
            options={"verbose_name": "verification", "default_permissions": ()},
        ),
        migrations.AddIndex("seal", models.Index(fields=["log", "last_id"], name="seals_by_row")),
    ]
