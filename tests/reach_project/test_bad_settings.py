"""A variable with a value that cannot work gives one message, and no traceback."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("REACH_STORAGE", "{BACKEND: s3, password: hunter2}"),
        ("REACH_STORAGE", '"s3"'),
        ("REACH_STORAGE", '{"BACKEND": "no.such.Storage"}'),
        ("REACH_LOG_FORMAT", "xml"),
        ("REACH_LOG_LEVEL", "loud"),
        ("REACH_CLIENT_DOCUMENTS", "0"),
        ("REACH_API_HOST_ACCESS", "yes"),
        ("REDIS_URL", "redis+sentinel://:hunter2@127.0.0.1"),
        ("REDIS_URL", "unix:///absent?socket_timeout=soon"),
    ],
)
def test_the_message_names_the_variable(gateway, variable, value):
    refusal = gateway.reach("worker", env={variable: value}, check=False)
    [message] = refusal.stderr.splitlines()
    assert (refusal.returncode, variable in message, "hunter2" in message) == (1, True, False)
