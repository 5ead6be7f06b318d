import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

TRIGGERS = [
    """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE OR UPDATE ON connected_connectedaccount
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('person_id')
    """,
]


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_person_changes"),
        ("registry", "0002_plain_field_names"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ConnectedAccount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("origin", models.TextField()),
                ("encrypted_tokens", models.TextField(editable=False)),
                ("expires_at", models.DateTimeField(null=True)),
                ("connected_by", models.TextField()),
                ("connected_at", models.DateTimeField()),
                (
                    "connector",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="accounts",
                        to="registry.connector",
                    ),
                ),
                (
                    "person",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="connected_accounts",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-connected_at"],
                "default_permissions": ("view", "delete"),
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("person__isnull", False)),
                        fields=("person", "connector"),
                        name="one_account_each",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("person__isnull", True)),
                        fields=("connector",),
                        name="one_shared_account",
                    ),
                ],
            },
        ),
        migrations.RunSQL([*TRIGGERS], migrations.RunSQL.noop),
    ]
