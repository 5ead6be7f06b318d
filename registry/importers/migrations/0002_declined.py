import django.db.models.deletion
from django.db import migrations, models

import runtime.fields


class Migration(migrations.Migration):
    dependencies = [("importers", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Declined",
            fields=[
                (
                    "connector",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="registry.connector",
                    ),
                ),
                ("operations", runtime.fields.DocumentField()),
            ],
            options={"abstract": False, "default_permissions": ()},
        ),
    ]
