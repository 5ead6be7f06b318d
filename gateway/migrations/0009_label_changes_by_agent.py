from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gateway", "0008_large_outcomes")]

    operations = [
        migrations.AddField(
            model_name="labelchanges", name="by_agent", field=models.JSONField(default=dict)
        ),
    ]
