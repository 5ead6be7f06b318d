"""What `reach apply` and an import say about rules that have `match`."""

import json

import pytest

from accounts.group_references import references_in
from manifests.apply import ManifestRun
from manifests.importing.renaming import check_rules
from runtime.errors import ConfigError
from tests.harness import TESTER


@pytest.fixture
def plan(world, tmp_path):
    def run(**keys):
        rule = {"name": f"{world.name}_r", "role": world.name, "match": f"{world.name}.*"} | keys
        (path := tmp_path / "rules.json").write_text(json.dumps({"acl": {"rules": [rule]}}))
        return ManifestRun([path], TESTER).apply(keep=lambda plan: False)

    world.write(approval={"quorum": 1})
    return run


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"match": "nowhere.*", "redact": "card"}, "'nowhere.*' matches no capability"),
        ({"when": "'secrett' in session.labels", "require_approval": True}, "mean 'secret'"),
        ({"waive_approval": True}, "lifts nothing"),
        ({"require_approval": {"groups": "nobody_at_all"}}, "no group 'nobody_at_all'"),
        ({"require_approval": {"quorum": 9000}}, "the quorum is 9000"),
        ({"label": "private"}, "Bind each conversation to a token"),
    ],
)
def test_a_rule_that_will_not_work_as_expected_gives_one_warning(world, plan, keys, warning):
    world.rule("_label", match=f"{world.name}.*", label="secret")
    [given] = plan(**keys).warnings
    assert warning in given


def test_sound_rules_give_no_warning(world, plan):
    world.open_to_people()
    world.write("other", sensitive=True)
    when = "'own' in session.labels && args.text != \"'x' in session.labels\""
    assert plan(label="own", waive_approval=True, when=when).warnings == []


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"require_approval": False}, "may lift 'require_approval'"),
        ({"require_approval": {"quorum": 1}}, "may lift 'require_approval'"),
        ({"match": "a.b"}, "may lift 'require_approval', 'redact: card'"),
        ({"when": "args.n > 1"}, "may lift 'require_approval', 'redact: card'"),
        ({"enabled": False}, "may lift 'require_approval', 'redact: card'"),
        (
            {"require_approval": False, "waive_approval": True},
            "may lift 'require_approval', 'sensitive: true'",
        ),
        ({"match": "*", "role": "*", "redact": ["card", "email"]}, None),
        ({"require_approval": {"quorum": 3}}, None),
    ],
)
def test_the_plan_names_what_a_change_may_lift(world, plan, change, note):
    keys = {"match": "a.*", "require_approval": {"quorum": 2}, "redact": "card"}
    world.rule("_r", **keys)
    [step] = plan(**keys | change).steps
    assert [one for one in step.notes if "lift" in one] == ([note] if note else [])


def test_an_import_may_not_rename_an_argument_that_a_label_depends_on(world):
    world.rule("_r", match=(name := world.read()), when="has(args.repo)", label="private")
    with pytest.raises(ConfigError, match="reads the argument 'repo'"):
        check_rules(name, {"repo": "repository"})


@pytest.mark.parametrize(
    ("keys", "restricts"),
    [
        ({"allow": ["*"], "require_approval": {}}, True),
        ({"allow": ["*"], "redact": ["card"]}, True),
        ({"waive_approval": True}, False),
    ],
)
def test_a_group_restricts_its_members_through_any_restriction(keys, restricts):
    [found] = references_in("rule r", {"role": ["a"], "groups": ["hr"], "match": ["*"]} | keys)
    assert found.restricts is restricts


def test_a_hook_with_no_secret_gives_a_warning(world, tmp_path):
    hook = {"name": world.name, "url": world.upstream.url, "secret_env": "UNSET_HOOK_SECRET"}
    (path := tmp_path / "hooks.json").write_text(json.dumps({"hooks": [hook]}))
    [warning] = ManifestRun([path], TESTER).apply(keep=lambda plan: False).warnings
    assert "UNSET_HOOK_SECRET" in warning
