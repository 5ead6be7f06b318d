from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gateway", "0005_labels")]

    operations = [migrations.AddField("call", "uncollected", models.BooleanField(db_default=False))]
