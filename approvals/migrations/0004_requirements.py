import django.db.models.deletion
from django.db import migrations, models

# Until now a ticket had one requirement, which was its capability's.
COPY = """
    INSERT INTO approvals_ticketrequirement
        (ticket_id, rule, "when", reason, by_user, groups, quorum, approvals)
    SELECT id, '', condition, '', false, groups, quorum,
        (SELECT count(*) FROM approvals_vote WHERE ticket_id = ticket.id AND approve)
    FROM approvals_ticket AS ticket;
    SET CONSTRAINTS ALL IMMEDIATE
"""


class Migration(migrations.Migration):
    dependencies = [("approvals", "0003_plain_field_names")]

    operations = [
        migrations.CreateModel(
            name="TicketRequirement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rule", models.TextField()),
                ("when", models.TextField()),
                ("reason", models.TextField()),
                ("by_user", models.BooleanField()),
                ("groups", models.JSONField()),
                ("quorum", models.PositiveIntegerField()),
                ("approvals", models.PositiveIntegerField()),
                (
                    "ticket",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="requirements",
                        to="approvals.ticket",
                    ),
                ),
            ],
            options={"ordering": ["pk"], "default_permissions": ()},
        ),
        migrations.RunSQL(COPY),
        migrations.RemoveField("ticket", "condition"),
        migrations.RemoveField("ticket", "groups"),
        migrations.RemoveField("ticket", "quorum"),
        migrations.AddField("ticket", "labels", models.JSONField(default=dict)),
    ]
