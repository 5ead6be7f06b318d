"""The console in Chinese. What agents read stays in English."""

import re

import pytest

from console.navigation import SIDEBAR, url_of
from gateway.models import State
from scripts import translations
from tests.harness import RESET
from tests.harness.console import Visitor
from tests.harness.world import call_id

CHINESE = {"Accept-Language": "zh-CN,zh;q=0.9"}


@pytest.fixture(scope="module")
def catalogue():
    return translations.updated()


@pytest.fixture
def root(gateway):
    person = Visitor(gateway).become(superuser=True)
    person.http.headers.update(CHINESE)
    return person


def test_every_string_has_its_translation(catalogue):
    assert translations.untranslated(catalogue) == [], "Run `make translations`."


def test_the_compiled_catalogue_is_current(catalogue):
    is_current = translations.COMPILED.read_bytes() == translations.compiled(catalogue)
    assert is_current, "Run `make translations`."


def test_a_translation_keeps_the_placeholders_of_its_string(catalogue):
    def placeholders(text):
        return sorted(re.findall(r"%(?:\(\w+\))?[sd]", text if isinstance(text, str) else text[-1]))

    assert [m.id for m in catalogue if m.id and placeholders(m.id) != placeholders(m.string)] == []


def test_every_state_of_a_call_has_a_word(catalogue):
    assert [state for state in State if state.replace("_", " ") not in catalogue] == []


@pytest.mark.parametrize("page", [p for ps in SIDEBAR.values() for p in ps], ids=lambda p: p.icon)
def test_no_heading_column_or_label_is_left_in_english(root, world, page):
    world.read()
    path = url_of(page.model).removeprefix("/admin/")
    html = root.get(path).text + root.get(f"{path}add/").text
    texts = re.findall(r'<(?:title|label|h2|legend|a href="\?o=)[^>]*>\s*([^<\s][^<]*)', html)
    texts += map(str.title, re.findall(r'data-label="([^"]+)"', html))
    english = {text.strip() for text in texts if text.isascii() and text[0].isupper()}
    assert texts
    assert english <= {"Cookie", "Id", "ID", "Webhook URL"}


def test_a_refusal_to_decide_or_settle_is_in_chinese(root, world):
    world.decide(held := world.call(world.write("held", sensitive=True)), approve=False)
    late = root.post(f"approvals/ticket/{call_id(held)}/change/", {"decision": "approve"})
    assert "此审批单的状态已是“已驳回”。" in late.text

    world.upstream.reply(RESET)
    unknown = f"gateway/call/{call_id(world.call(world.write()))}/change/"
    root.post(unknown, {"outcome": "failed"})
    assert "此调用的状态是“失败”。" in root.post(unknown, {"outcome": "failed"}).text


def test_the_endpoints_and_their_description_stay_in_english(root, world):
    root.get("")
    for path in ("/openapi.json", "/oauth/token", "/capabilities?limit=x", "/calls/nothing"):
        headers = {"Authorization": f"Bearer {world.key}"}
        asked = root.http.get(world.gateway.url + path, headers=headers)
        assert not re.search("[\u4e00-\u9fff]", str(asked.json())), path
