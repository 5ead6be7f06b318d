"""The tests of one process share a real installation, started when the first asks for it.

Django in this process is set up on that same installation, so a test may use models and actions
as well as the public interfaces. Only a `world` is removed after its test, so use unique names.
"""

import asyncio
import os
import threading
from collections import Counter
from contextlib import ExitStack

import django
import pytest

from reach_project.database import use_settings
from tests.harness import Installation, Reply, Upstream, scratch
from tests.harness.installation import is_setting

pytest_plugins = ["tests.harness.requirements", "tests.harness.mcp_sessions"]

SHARED = pytest.StashKey[Installation]()
# These start first in a parallel run, so that no process is left alone with one at the end.
SLOWEST_FILES = (
    "test_same_as_console.py",
    "test_local_models.py",
    "test_restores.py",
    "test_serve.py",
    "test_browser.py",
    "test_stock_clients.py",
    "test_demo.py",
    "test_upgrade.py",
    "test_outages.py",
    "test_description.py",
    "test_scale_out.py",
    "test_sign_in_with_gitea.py",
    "test_managed_redis.py",
    "test_shipping_behind_nginx.py",
    "test_leak_with_gitea.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    run = ExitStack()
    config.add_cleanup(run.close)
    run.enter_context(scratch.run_folder())
    # Otherwise each of the hundreds of `reach` commands would compile the product again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if config.getoption("numprocesses", None):
        config.option.loadscopereorder = False  # keep the order that is set below
        return  # this process only hands tests to others, which would inherit its settings
    shared = config.stash[SHARED] = Installation({"REACH_SEARCH_MODEL": "none"})
    run.enter_context(shared)
    for variable in list(filter(is_setting, os.environ)):
        del os.environ[variable]
    os.environ.update(shared.env)
    # Playwright keeps an event loop running in the tests' thread.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"
    use_settings()
    django.setup()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        rank = {name: number for number, name in enumerate(SLOWEST_FILES)}
        size = Counter(item.path for item in items)
        items.sort(key=lambda i: (rank.get(i.path.name, len(rank)), -size[i.path], i.path))


@pytest.fixture(scope="session")
def gateway(pytestconfig, django_db_blocker):
    with django_db_blocker.unblock():
        yield pytestconfig.stash[SHARED].start()


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def world(gateway, upstream):
    from tests.harness.world import World  # which needs Django to be set up

    yield (world := World(gateway, upstream))
    world.remove()


@pytest.fixture
def hold(world):
    """The upstream answers nothing until this event is set."""
    released = threading.Event()

    async def answer(_):
        while not released.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return Reply()

    world.upstream.reply(answer)
    yield released
    released.set()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Show what the server printed during a test that fails."""
    shared = item.config.stash[SHARED]
    start = len(shared.log())
    try:
        return (yield)
    finally:
        item.add_report_section("call", "server output", shared.log()[start:])
