import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

TRIGGERS = [
    """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE OR UPDATE ON acl_allowance
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('person_id')
    """,
    """
    CREATE FUNCTION end_allowances() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$
    BEGIN
        DELETE FROM acl_allowance WHERE person_id = NEW.person_id;
        RETURN NULL;
    END $$
    """,
    """
    CREATE TRIGGER end_allowances AFTER INSERT ON accounts_deactivation
    FOR EACH ROW EXECUTE FUNCTION end_allowances()
    """,
]


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_person_changes"),
        ("acl", "0002_plain_field_names"),
        ("registry", "0002_plain_field_names"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Allowance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allowances",
                        to="acl.agent",
                    ),
                ),
                (
                    "connector",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allowances",
                        to="registry.connector",
                    ),
                ),
                (
                    "person",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allowances",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("person", "agent", "tenant", "connector"), name="one_allowance_each"
                    )
                ],
            },
        ),
        migrations.RunSQL([*TRIGGERS], "DROP FUNCTION end_allowances CASCADE"),
    ]
