"""Declaring hooks, in the console and in manifests."""

import pytest
from standardwebhooks import Webhook

from acl.models import Hook
from audit.models import Event
from manifests.apply import ManifestRun
from manifests.layout import export
from registry.actions import remove
from runtime import yamltext
from runtime.errors import ConfigError
from tests.harness import TESTER, Reply
from tests.harness.console import Form, Visitor, fresh, page
from tests.harness.world import error

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def operator(gateway):
    visitor = Visitor(gateway).become("operators")
    with visitor.http:
        yield visitor


@pytest.fixture
def hook(world, operator):
    entry = {"name": world.name, "url": f"{world.upstream.url}/hook", "secret": SECRET}
    assert Form(operator.submit("acl/hook/add/", entry).text).errors == {}
    world.upstream.reply(Reply(json={"action": "allow", "message": "<b>hello</b>"}))
    return Hook.objects.get(name=world.name)


@pytest.fixture
def apply(world, tmp_path):
    def run(**lists):
        path = tmp_path / "hooks.yaml"
        path.write_bytes(yamltext.dumps({"name": world.name, **lists}))
        return ManifestRun([path], TESTER).apply(keep=lambda plan: True)

    return run


def test_a_test_is_signed_and_its_answer_is_shown_as_text(world, operator, hook):
    shown = operator.post(page(hook), {"send_test": ""}).text
    assert "The hook answered: allow. &lt;b&gt;hello" in shown
    [test] = world.sent
    assert Webhook(SECRET).verify(test.body, dict(test.headers))["capability"] == "(test)"
    world.upstream.reply(Reply(503))
    assert "status 503" in operator.post(page(hook), {"send_test": ""}).text


def test_the_secret_is_never_shown_and_is_bound_to_the_url(world, operator, hook):
    world.rule("_hook", match=(name := world.read()), hook=hook.name)
    assert world.call(name)["status"] == "ok"
    moved = operator.submit(page(hook), {"url": f"{world.upstream.url}/moved"})
    assert "No signing secret" in operator.get(page(hook)).text
    assert error(world.call(name)) == "DENIED"
    operator.submit(page(hook), {"secret": SECRET})
    assert world.call(name)["status"] == "ok"
    events = str(list(Event.objects.filter(subject=hook.name).values()))
    pages = [operator.get(path).text for path in (page(hook), page(hook, "versions"), "acl/hook/")]
    assert SECRET not in "".join([moved.text, *pages, events, export().decode()])
    assert f"{world.name}_hook" in pages[0]


def test_a_weak_secret_is_refused(world, operator):
    entry = {"name": world.name, "url": world.upstream.url, "secret": "password"}
    assert "whsec_" in Form(operator.submit("acl/hook/add/", entry).text).errors["secret"]
    assert not Hook.objects.filter(name=world.name).exists()


def test_only_those_who_may_change_a_hook_may_test_it(world, operator, hook):
    assert operator.become("auditors").post(page(hook), {"send_test": ""}).status_code == 403
    assert world.sent == []


def test_only_a_manifest_aims_a_secret_from_the_environment(world, operator):
    hook = world.declare(Hook, name=world.name, url=world.upstream.url, secret_env="SCAN_SECRET")
    operator.submit(page(hook), {"url": f"{world.upstream.url}/moved"})
    assert fresh(hook).version == 1
    operator.submit(page(hook), {"timeout_ms": "300"})
    assert fresh(hook).spec().timeout_ms == 300


def test_a_rule_needs_its_hook_and_a_hook_in_use_stays(world, operator, hook):
    with pytest.raises(ConfigError, match=f"no hook.*{hook.name}'"):
        world.rule("_hook", match="a.*", hook=f"{hook.name}x")
    rule = world.rule("_hook", match="a.*", hook=hook.name)
    operator.post(page(hook, "delete"), {"post": "yes"})
    with pytest.raises(ConfigError, match=f"still used by: {rule.name}"):
        remove(hook, actor=TESTER)
    remove(rule, actor=TESTER)
    remove(hook, actor=TESTER)


def test_a_manifest_adds_exports_and_removes_a_hook_with_its_rule(world, apply):
    hook = {"name": world.name, "url": world.upstream.url, "stage": "result"}
    rule = {"name": f"{world.name}_hook", "role": world.name, "match": "a.*", "hook": world.name}
    with pytest.raises(ConfigError, match=r"hooks.yaml:\d+.*There is no hook"):
        apply(acl={"rules": [rule]})
    with pytest.raises(ConfigError, match="holds no signing secret"):
        apply(hooks=[hook | {"secret": SECRET}])
    apply(acl={"rules": [rule]}, hooks=[hook])
    assert hook in yamltext.loads(export().decode())["hooks"]
    with pytest.raises(ConfigError, match="There is no hook"):
        apply(acl={"rules": [rule]})
    apply()
    assert not Hook.objects.filter(name=world.name).exists()
