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
            name="UpstreamClient",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("origin", models.TextField()),
                ("issuer", models.TextField()),
                ("token_url", models.TextField()),
                ("revocation_url", models.TextField()),
                ("resource", models.TextField()),
                ("redirect_uri", models.TextField()),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("configured", "Configured"),
                            ("metadata_document", "Metadata Document"),
                            ("registered", "Registered"),
                        ]
                    ),
                ),
                ("client_id", models.TextField()),
                ("auth_method", models.TextField()),
                ("scope", models.TextField()),
                ("encrypted_secret", models.TextField(editable=False)),
                ("expires_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "connector",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="upstream_clients",
                        to="registry.connector",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PendingAuthorization",
            fields=[
                ("state_digest", models.TextField(primary_key=True, serialize=False)),
                ("session_digest", models.TextField()),
                ("shared", models.BooleanField()),
                ("requires_iss", models.BooleanField()),
                ("authorize_origin", models.TextField()),
                ("scope", models.TextField()),
                ("encrypted_verifier", models.TextField(editable=False)),
                ("context", models.JSONField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "person",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="connected.upstreamclient",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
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
                ("scope", models.TextField(default="")),
                ("missing_scope", models.TextField(default="")),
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
                (
                    "client",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="accounts",
                        to="connected.upstreamclient",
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
