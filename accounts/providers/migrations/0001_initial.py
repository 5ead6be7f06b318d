import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import runtime.fields

TRIGGER = """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE OR UPDATE OF confirmed_at, suspended ON providers_identity
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('person_id')
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_person_changes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="IdentityProvider",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True)),
                ("settings", runtime.fields.DocumentField()),
                ("enabled", models.BooleanField(default=True)),
                ("version", models.PositiveIntegerField(default=0)),
                ("owner", models.CharField(blank=True, max_length=200)),
                ("edited_in_console", models.BooleanField(default=False)),
                ("switched_off", models.BooleanField(default=False)),
                ("updated_at", models.DateTimeField(auto_now=True)),
            ],
            options={
                "ordering": ["name"],
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                (
                    "provider",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="providers.identityprovider",
                    ),
                ),
                ("problem", models.TextField()),
                ("detail", models.TextField()),
                ("started_at", models.DateTimeField(auto_now_add=True)),
                ("last_seen_at", models.DateTimeField(auto_now=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ProviderSecret",
            fields=[
                (
                    "provider",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="providers.identityprovider",
                    ),
                ),
                ("encrypted_value", models.TextField()),
                ("origin", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("issuer", models.TextField()),
                ("subject", models.TextField()),
                ("origin", models.TextField(default="")),
                ("suspended", models.BooleanField(default=False)),
                ("claimed_groups", models.JSONField(default=list)),
                ("given_groups", models.JSONField(default=list)),
                ("encrypted_refresh_token", models.TextField(default="")),
                ("confirmed_at", models.DateTimeField(db_index=True, null=True)),
                ("asked_at", models.DateTimeField(null=True)),
                (
                    "person",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "provider",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="identities",
                        to="providers.identityprovider",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("issuer", "subject"), name="one_identity_each")
                ],
            },
        ),
        migrations.RunSQL([TRIGGER], migrations.RunSQL.noop),
    ]
