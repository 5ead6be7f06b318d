from django.db import migrations, models

COPY = """
    UPDATE approvals_ticket AS ticket SET masked_arguments = call.record -> 'input_args'
    FROM gateway_call AS call WHERE call.id = ticket.id
"""


class Migration(migrations.Migration):
    dependencies = [("approvals", "0004_requirements"), ("gateway", "0001_initial")]

    operations = [
        migrations.AddField("ticket", "masked_arguments", models.JSONField(null=True)),
        migrations.RunSQL(COPY, migrations.RunSQL.noop),
    ]
