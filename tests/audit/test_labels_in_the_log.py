"""The call log records the labels that a call saw, and those that its data carried."""

from django.db import connection

from audit.models import CallRecord, Event
from tests.harness.world import call_id


def labels_of(reply):
    rows = CallRecord.objects.filter(call_id=call_id(reply)).order_by("pk")
    return list(rows.values_list("session_labels", "data_labels"))


def test_a_row_has_the_labels_of_its_session_and_of_its_data(world):
    secret, page = world.read("secret"), world.write("page", sensitive=True)
    world.rule("_secret", match=secret, label=["private", "hr"])
    world.rule("_page", match=page, label="untrusted")
    waiting, read = world.call(page), world.call(secret)
    world.decide(waiting)
    world.follow(waiting)
    assert labels_of(read) == [(None, ["hr", "private"])]
    assert labels_of(waiting) == [(None, None), (["hr", "private"], ["untrusted"])]
    with connection.cursor() as cursor:
        cursor.execute("SELECT session_key FROM report_calls WHERE call_id = %s", [call_id(read)])
        [(key,)] = cursor.fetchall()
    assert Event.objects.filter(action="label.add", subject=key).count() == 3
