import pytest


@pytest.fixture
def with_token(gateway):
    from tests.harness.operator import Operator  # which needs Django to be set up

    return lambda person, *scopes: Operator(gateway, person, *scopes)


@pytest.fixture
def admin(world, with_token):
    return with_token(world.person(is_superuser=True))


@pytest.fixture
def operator(world, with_token):
    return with_token(world.person("operators"), "read", "write")
