"""Each process's cache of people: it makes no query, and is never older than a call."""

import asyncio
import threading

import pytest
from django.contrib.auth.models import Group, User
from django.db import transaction

from accounts.person_cache import cached_by_person
from acl.sign_in.models import ClientConnection
from gateway import snapshot
from runtime.orm_threads import execute, run_orm
from tests.harness import Installation, eventually
from tests.harness.event_loop import in_event_loop
from tests.harness.world import error

pytestmark = pytest.mark.slow


def test_a_cached_person_is_not_read_again_when_someone_else_changes(world):
    world.open_to_people()
    kim, name = world.member(), world.read()
    token = world.sign_in(kim)
    assert error(world.call(name, key=token)) is None
    eventually(lambda: ClientConnection.objects.get(person=kim).last_used_at)
    world.sign_in(world.member())
    with transaction.atomic():
        execute("LOCK auth_user, auth_user_groups, sign_in_clientconnection")
        reply = world.request("POST", "/reach", token, json={"reach_name": name}, timeout=5)
    assert reply.status_code == 200


def test_two_web_processes_see_each_change_at_their_next_call(world, gateway):
    world.open_to_people()
    kim, name, team = world.member(), world.read(), Group.objects.create(name=f"{world.name}_team")
    world.rule(allow=name, groups=team.name)
    headers = {"Authorization": f"Bearer {world.sign_in(kim)}"}
    shared = {"REACH_HOME": str(gateway.home), "REACH_PUBLIC_URL": gateway.url}
    with Installation(shared) as second, second.web:

        def statuses():
            call = {"json": {"reach_name": name}, "headers": headers}
            return {node.http.post("/reach", **call).status_code for node in (gateway, second)}

        for _ in range(10):
            kim.groups.add(team)
            assert statuses() == {200}
            kim.groups.remove(team)
            assert statuses() == {403}
        kim.client_connections.all().delete()
        assert statuses() == {401}


@in_event_loop
async def test_a_load_that_began_before_a_change_is_not_used_after_it(world):
    kim = await run_orm(world.member)
    person, has_read, may_return = (
        User.objects.filter(pk=kim.pk),
        *(threading.Event() for _ in "ab"),
    )

    @cached_by_person
    def is_active(usernames):
        found = dict(person.values_list("username", "is_active"))
        has_read.set()
        assert may_return.wait(10)
        return found

    await snapshot.current()
    earlier = asyncio.create_task(is_active(kim.username))
    await asyncio.to_thread(has_read.wait, 10)
    await run_orm(lambda: person.update(is_active=False))
    await snapshot.current()
    later = asyncio.create_task(is_active(kim.username))
    await asyncio.sleep(0)
    may_return.set()
    assert [await earlier, await later, await is_active(kim.username)] == [True, False, False]


@in_event_loop
async def test_a_change_that_commits_after_a_later_one_is_still_seen(world):
    kim, lee = await run_orm(world.member), await run_orm(world.member)
    has_written, may_commit = threading.Event(), threading.Event()

    @cached_by_person
    def is_active(usernames):
        return dict(
            User.objects.filter(username__in=usernames).values_list("username", "is_active")
        )

    @transaction.atomic
    def deactivate_slowly():
        User.objects.filter(pk=kim.pk).update(is_active=False)
        has_written.set()
        assert may_commit.wait(10)

    slow = asyncio.create_task(run_orm(deactivate_slowly))
    await asyncio.to_thread(has_written.wait, 10)
    await run_orm(lee.groups.clear)
    await snapshot.current()
    assert await is_active(kim.username) is True
    may_commit.set()
    await slow
    await snapshot.current()
    assert await is_active(kim.username) is False


@in_event_loop
async def test_a_failed_load_is_tried_again_and_a_caller_that_leaves_cancels_nothing(gateway):
    answers = [{"kim": 1}, RuntimeError()]

    @cached_by_person
    def cached(usernames):
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    with pytest.raises(RuntimeError):
        await cached("kim")
    leaving, staying = (asyncio.create_task(cached("kim")) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert [await staying, await cached("kim")] == [1, 1]
