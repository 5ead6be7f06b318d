import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

TRIGGERS = [
    """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE ON sign_in_clientconnection
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('person_id')
    """,
    """
    CREATE FUNCTION end_client_connections() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$
    BEGIN
        DELETE FROM sign_in_clientconnection WHERE person_id = NEW.person_id;
        RETURN NULL;
    END $$
    """,
    """
    CREATE TRIGGER end_client_connections AFTER INSERT ON accounts_deactivation
    FOR EACH ROW EXECUTE FUNCTION end_client_connections()
    """,
]


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_person_changes"),
        ("acl", "0003_allowance"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ClientConnection",
            fields=[
                (
                    "id",
                    models.CharField(
                        editable=False, max_length=16, primary_key=True, serialize=False
                    ),
                ),
                ("client_id", models.TextField()),
                ("client_name", models.TextField()),
                ("redirect_host", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("last_used_at", models.DateTimeField(editable=False, null=True)),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="client_connections",
                        to="acl.agent",
                    ),
                ),
                (
                    "person",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="client_connections",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "connected client",
                "ordering": ["-created_at"],
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.RunSQL([*TRIGGERS], "DROP FUNCTION end_client_connections CASCADE"),
    ]
