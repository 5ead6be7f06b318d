import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

# Triggers run in the order of their names. This one waits for a code that is being exchanged, so
# that end_client_connections then finds the new connection.
TRIGGERS = [
    """
    CREATE FUNCTION delete_authorization_codes() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$
    BEGIN
        DELETE FROM sign_in_authorizationcode WHERE person_id = NEW.person_id;
        RETURN NULL;
    END $$
    """,
    """
    CREATE TRIGGER delete_authorization_codes AFTER INSERT ON accounts_deactivation
    FOR EACH ROW EXECUTE FUNCTION delete_authorization_codes()
    """,
]


class Migration(migrations.Migration):
    dependencies = [
        ("acl", "0003_allowance"),
        ("sign_in", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Client",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("redirect_uris", models.JSONField()),
                ("default_scope", models.TextField(default="")),
                ("secret_digest", models.CharField(default="", max_length=64)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("last_allowed_at", models.DateTimeField(null=True)),
                ("fresh_until", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="clientconnection",
            name="refresh_number",
            field=models.BigIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="clientconnection",
            name="refresh_times",
            field=models.JSONField(default=list, editable=False),
        ),
        migrations.AddField(
            model_name="clientconnection",
            name="scopes",
            field=models.JSONField(default=list, editable=False),
        ),
        migrations.CreateModel(
            name="AuthorizationCode",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("redirect_uri", models.TextField()),
                ("scopes", models.JSONField(default=list)),
                ("code_challenge", models.TextField()),
                ("connection_id", models.CharField(max_length=16)),
                ("used", models.BooleanField(default=False)),
                ("expires_at", models.DateTimeField()),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="acl.agent",
                    ),
                ),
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
                        to="sign_in.client",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RunSQL([*TRIGGERS], "DROP FUNCTION delete_authorization_codes CASCADE"),
    ]
