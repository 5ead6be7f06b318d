from django.db import migrations, models

# A table opts in with a deferred constraint trigger, whose argument names the column that holds
# the person's id. The lock is then the last one that a transaction takes, so it cannot deadlock,
# and it is held until the commit, so the numbers rise in the order of the commits.
FUNCTION = """
    CREATE FUNCTION accounts_note_person_change() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('accounts_personchange'), 0);
        INSERT INTO accounts_personchange (username, number)
        SELECT DISTINCT
            CASE WHEN TG_TABLE_NAME = 'auth_user' THEN changed ->> 'username' ELSE coalesce(
                (SELECT username FROM auth_user WHERE id = (changed ->> TG_ARGV[0])::integer), ''
            ) END,
            (SELECT coalesce(max(number), 0) + 1 FROM accounts_personchange)
        FROM unnest(ARRAY[to_jsonb(OLD), to_jsonb(NEW)]) AS changed WHERE changed IS NOT NULL
        ON CONFLICT (username) DO UPDATE SET number = excluded.number;
        RETURN NULL;
    END $$
"""
TRIGGERS = [
    """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE OR UPDATE OF username, is_active, is_staff ON auth_user
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('id')
    """,
    """
    CREATE CONSTRAINT TRIGGER note_person_change
    AFTER INSERT OR DELETE OR UPDATE ON auth_user_groups
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION accounts_note_person_change('user_id')
    """,
]


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="PersonChange",
            fields=[
                ("username", models.TextField(primary_key=True, serialize=False)),
                ("number", models.BigIntegerField(db_index=True)),
            ],
            options={"abstract": False, "default_permissions": ()},
        ),
        migrations.RunSQL(
            [FUNCTION, *TRIGGERS], "DROP FUNCTION accounts_note_person_change CASCADE"
        ),
    ]
