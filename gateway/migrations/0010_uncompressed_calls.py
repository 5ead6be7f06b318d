from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gateway", "0009_label_changes_by_agent")]

    # A call's row is a little over Postgres's default target of 2 kB, and much of it is encrypted.
    # With that target, Postgres tries to compress each row, which takes time and saves little.
    operations = [
        migrations.RunSQL(
            "ALTER TABLE gateway_call SET (toast_tuple_target = 4080)",
            "ALTER TABLE gateway_call RESET (toast_tuple_target)",
        )
    ]
