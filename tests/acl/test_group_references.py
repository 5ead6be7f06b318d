"""The groups that rules and `sign_in` name: giving them to people, deleting them, and warnings."""

import json
import re

import pytest
from django.contrib.auth.models import Group

from accounts import groups
from gateway.remote_agents.models import Route
from manifests.apply import ManifestRun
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


def warnings(tmp_path, **manifest):
    (path := tmp_path / "people.json").write_text(json.dumps(manifest))
    return ManifestRun([path], TESTER).apply(keep=lambda plan: False).warnings


def test_apply_warns_of_a_group_that_does_not_exist(world, tmp_path):
    name, typo = f"{world.name}_x", world.person(world.name).groups.get().name + "s"
    agent = {"name": name, "roles": name, "sign_in": {"groups": [world.name, typo]}}
    rule = {"role": name, "deny": world.read()}
    rules = [
        rule | {"name": f"{name}1", "groups": typo},
        rule | {"name": f"{name}2", "when": f"'{typo}' in groups"},
        rule | {"name": f"{name}3", "groups": world.name},
    ]
    assert sorted(warnings(tmp_path, agents=[agent], acl={"rules": rules})) == [
        f"{entry}: there is no group '{typo}'. Did you mean '{world.name}'?"
        for entry in (f"agent {name}", f"rule {name}1", f"rule {name}2")
    ]


def test_apply_warns_of_the_keys_and_routes_of_an_agent_that_people_sign_in_as(world, tmp_path):
    world.member()
    world.declare(Route, pattern=f"{world.name}.*", target=world.name)
    agent = {"name": world.name, "sign_in": {"groups": world.name}}
    *_, keys, route = warnings(tmp_path, agents=[agent])
    assert f"reach key revoke {world.name}" in keys
    assert route.startswith(f"route {world.name}.*: people sign in as '{world.name}'")


def test_apply_warns_of_a_rule_with_groups_that_only_programs_hold(world, tmp_path):
    world.member()
    rule = {"name": f"{world.name}_x", "role": world.name, "groups": world.name}
    acl = {"rules": [rule | {"allow": world.read()}]}
    world.agent(name=f"{world.name}_people", roles=[], sign_in={"groups": world.name})
    [told] = warnings(tmp_path, acl=acl)
    assert "applies to nobody" in told
    route = {"pattern": f"{world.name}.served.*", "target": world.name}
    assert warnings(tmp_path, acl=acl, routes=[route]) == []
    world.open_to_people()
    assert warnings(tmp_path, acl=acl) == []
