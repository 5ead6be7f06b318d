import pytest


@pytest.fixture
def with_token(gateway):
    from tests.harness.operator_api import Operator  # which needs Django to be set up

    return lambda person, *scopes: Operator(gateway, person, *scopes)


@pytest.fixture
def admin(world, with_token):
    return with_token(world.person(is_superuser=True))


@pytest.fixture
def operator(world, with_token):
    return with_token(world.person("operators"), "read", "write")


@pytest.fixture
def manager(world, with_token):
    from django.contrib.auth.models import Group

    from accounts.groups import set_rights
    from accounts.team_rights import Right
    from tests.harness import TESTER

    person = world.person(world.name)
    set_rights(Group.objects.get(name=world.name), {Right.MANAGE: [world.name]}, actor=TESTER)
    return with_token(person)


@pytest.fixture
def apply(world):
    def apply(who, text, **options):
        files = [{"name": "m.yaml", "text": text.replace("NS", world.name)}]
        return who.post("apply/", files=files, **options)

    return apply
