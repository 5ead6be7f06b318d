import django.db.models.deletion
from django.db import migrations, models

import runtime.fields


class Migration(migrations.Migration):
    dependencies = [
        ("acl", "0003_allowance"),
    ]

    operations = [
        migrations.CreateModel(
            name="Hook",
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
            },
        ),
        migrations.CreateModel(
            name="HookSecret",
            fields=[
                (
                    "hook",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="acl.hook",
                    ),
                ),
                ("encrypted_value", models.TextField()),
                ("origin", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="rule",
            name="hook",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="rules",
                to="acl.hook",
            ),
        ),
    ]
