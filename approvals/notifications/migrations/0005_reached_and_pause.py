from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notices", "0004_audit_cursor"),
    ]

    operations = [
        migrations.AddField(
            model_name="notification",
            name="pauses_channel",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="notification",
            name="reached",
            field=models.JSONField(default=list),
        ),
    ]
