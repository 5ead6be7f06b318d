from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("updated_at", models.DateTimeField(db_index=True)),
                ("encrypted_response", models.TextField(default="")),
            ],
            options={"abstract": False, "default_permissions": ()},
        ),
    ]
