from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bench.chaos.labels import plan
from bench.chaos.labels.model import History, Receipt, Send
from bench.chaos.labels.plan import Route
from bench.chaos.labels.run import run

pytestmark = pytest.mark.slow


def test_labelled_data_holds_its_own_session_and_no_other(gateway, second_web):
    # In a thread, since Playwright may have left an event loop running in this one.
    with ThreadPoolExecutor(1) as thread:
        history = thread.submit(run, [gateway, second_web], seed=1, stories=32).result()
    assert history.violations() == {}
    assert history.gaps() == []


def test_the_seed_decides_the_stories():
    assert plan.stories(7, 10) == plan.stories(7, 10) != plan.stories(8, 10)


BOTH = frozenset(("private", "untrusted"))
ONE = {"private": Receipt(Route.REPLY, 0)}
HELD = Send("send", "kim/0", "leak", 0, dict.fromkeys(BOTH, ONE["private"]), BOTH, was_held=True)


@pytest.mark.parametrize(
    ("history", "violations"),
    [
        (History([HELD]), []),
        (History([replace(HELD, received=ONE)]), []),
        (History([replace(HELD, received=ONE, was_held=False)], {"send"}), []),
        (History([HELD], {"send"}), ["sent unapproved"]),
        (History([replace(HELD, received=ONE, asked_for=set(ONE))]), ["held for another's labels"]),
        (History(owners={"item": "kim"}, deliveries={("item", "lee")}), ["given another's data"]),
    ],
)
def test_the_model_judges_a_history(history, violations):
    assert list(history.violations()) == violations


def test_a_run_in_which_little_happened_is_caught():
    gaps = History([HELD]).gaps()
    assert "no call was held in the case 'chunk'" in gaps
    assert "no call was held in the case 'reply'" not in gaps
    assert "at most half of the calls that no rule holds were sent" in gaps
