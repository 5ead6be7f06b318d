"""The groups that rules and `sign_in` name: giving them to people, deleting them, and warnings."""

import re

import pytest
from django.contrib.auth.models import Group

from accounts import groups
from registry.conditions import groups_read
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.console import Visitor, page


@pytest.mark.parametrize(
    ("condition", "named", "reads_others"),
    [
        ("""'a' in groups && !("b" in groups)""", {"a", "b"}, False),
        ("args.groups == 'groups' && args.subgroups == 1 // 'a' in groups", set(), False),
        ("""args.text == "'a' in groups" """, set(), False),
        ("args.team in groups", set(), True),
        ("args.team + '_admins' in groups", set(), True),
        ("'a' in groups.map(g, g.lowerAscii())", set(), True),
    ],
)
def test_the_groups_that_a_condition_reads(condition, named, reads_others):
    assert groups_read(condition) == (named, reads_others)


def test_a_group_that_sign_in_or_a_rule_names_can_be_given_to_people(world):
    team, barred = f"{world.name}_team", f"{world.name}_barred"
    world.open_to_people()
    world.rule(allow="*", groups=[team], when=f"!('{barred}' in groups)")
    for name in world.name, team, barred:
        assert groups.get_or_create_group(name, actor=TESTER).name == name
    with pytest.raises(ConfigError, match="There is no group"):
        groups.get_or_create_group(f"{world.name}_typo", actor=TESTER)


RESTRICTIONS = {
    "deny": lambda world, team: world.rule(deny="*", groups=[team]),
    "condition": lambda world, team: world.rule(allow="*", when=f"!('{team}' in groups)"),
    "computed": lambda world, team: world.rule(deny="*", when="groups.exists(g, g == args.team)"),
    "approval": lambda world, team: world.write(approval={"when": f"'{team}' in groups"}),
}


@pytest.mark.parametrize("restrict", RESTRICTIONS.values(), ids=RESTRICTIONS)
def test_a_group_that_restricts_its_members_cannot_be_deleted(world, restrict):
    team = world.person(f"{world.name}_team").groups.get()
    restrict(world, team.name)
    try:
        refused = (
            Visitor(world.gateway)
            .become(superuser=True)
            .post(page(team, "delete"), {"post": "yes"})
        )
        assert re.search(f"members do more, because of: [^.]*{world.name}", refused.text)
        assert Group.objects.filter(pk=team.pk).exists()
    finally:
        world.rule(allow="*", groups=[team.name])
        world.write()
    groups.remove_group(team, actor=TESTER)
    assert not Group.objects.filter(name=team.name).exists()
