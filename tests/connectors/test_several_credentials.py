import pytest

from registry.models import Connector
from runtime.errors import ConfigError


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ({"type": "basic"}, "already sent in the header authorization"),
        ({"type": "api_key", "header": "authorization"}, "already sent"),
        ({"type": "hmac"}, "under 'auth'"),
    ],
)
def test_credentials_that_cannot_go_together_are_refused(extra, said):
    entry = {"name": "c", "base_url": "http://a.test", "auth": {"type": "bearer", "secret": "a"}}
    with pytest.raises(ConfigError, match=said):
        Connector.parse(entry | {"extra_auth": [extra | {"secret": "b"}]})
