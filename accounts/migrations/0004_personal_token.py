import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

TRIGGER = [
    """
    CREATE FUNCTION end_personal_tokens() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$
    BEGIN
        DELETE FROM accounts_personaltoken WHERE person_id = NEW.person_id;
        RETURN NULL;
    END $$
    """,
    """
    CREATE TRIGGER end_personal_tokens AFTER INSERT ON accounts_deactivation
    FOR EACH ROW EXECUTE FUNCTION end_personal_tokens()
    """,
]


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_second_factor_requirement"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="PersonalToken",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("scopes", models.JSONField()),
                ("has_second_factor", models.BooleanField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                ("last_used_at", models.DateTimeField(null=True)),
                (
                    "person",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.RunSQL([*TRIGGER], "DROP FUNCTION end_personal_tokens CASCADE"),
    ]
