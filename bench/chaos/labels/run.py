"""One run: many stories at once through two web processes, with or without kills."""

import asyncio
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from random import Random

import aiohttp
from agent_reach import ReachServer

from bench import approver
from bench.approver import Approver
from bench.chaos import faults
from bench.chaos.labels import catalogue, plan
from bench.chaos.labels.clients import ATTEMPTS, Client, Gateway, field
from bench.chaos.labels.model import History, Session
from bench.chaos.labels.plan import LABELS, RULES, Identity, Step, Story
from bench.chaos.labels.routes import Routes
from bench.chaos.labels.upstream import Upstream
from bench.chaos.plan import crashes
from bench.installation import Installation
from bench.load import FailedRun
from bench.servers import listening

STORIES_AT_ONCE = 32


def run(webs: list[Installation], seed: int, stories: int, kills: int = 0) -> History:
    """`webs` are one running installation, as seen through each of its web processes."""
    history = History()
    asyncio.run(_run(webs, seed, plan.stories(seed, stories), kills, history))
    return history


async def _run(
    webs: list[Installation], seed: int, stories: list[Story], kills: int, history: History
) -> None:
    installation, upstream = webs[0], Upstream(history)
    people = [story.name for story in stories if story.identity == Identity.PERSON]
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(listening(upstream.answer))
        credentials, person = await asyncio.gather(
            asyncio.to_thread(catalogue.install, installation, url, 2 * len(people)),
            stack.enter_async_context(approver.running(installation)),
        )
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        gateway = Gateway(await stack.enter_async_context(http), [web.url for web in webs], history)
        routes = Routes(upstream, credentials)
        helpers = [ReachServer(installation.url, credentials.keys[h]) for h in catalogue.HELPERS]
        stack.push_async_callback(_stop, helpers)
        for name, helper in zip(catalogue.HELPERS, helpers, strict=True):
            helper.register(routes.handler_for(name))
            await asyncio.to_thread(helper.start)
        runner = StoryRunner(gateway, routes, credentials, person, seed)
        waiting = list(reversed(stories))

        async def take_stories() -> None:
            while waiting:
                await runner.run(waiting.pop())

        async with asyncio.TaskGroup() as tasks:
            for _ in range(STORIES_AT_ONCE):
                tasks.create_task(take_stories())
            await _inject_faults(webs, Random(seed), kills, waiting, history)
        if kills:  # A call that a killed worker had claimed may yet be sent.
            await asyncio.to_thread(installation.wait_until_idle, 120)


async def _stop(helpers: list[ReachServer]) -> None:
    await asyncio.gather(*(asyncio.to_thread(helper.stop) for helper in helpers))


async def _inject_faults(
    webs: list[Installation], rng: Random, kills: int, waiting: list[Story], history: History
) -> None:
    """Spread the kills evenly over the stories that have yet to start."""
    planned, stories = crashes(rng, kills), len(waiting) - STORIES_AT_ONCE
    for number, victims in enumerate(planned, 1):
        start = min(len(waiting) - 1, stories * (1 - number / len(planned)))
        while len(waiting) > max(start, 0):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        print(f"Labels, kill {number} of {len(planned)}: {' and '.join(victims)}", file=sys.stderr)
        await asyncio.to_thread(faults.crash, rng.choice(webs), victims, rng.uniform(0, 1.5))
        history.kills.update(victims)


@dataclass(frozen=True)
class StoryRunner:
    gateway: Gateway
    routes: Routes
    credentials: catalogue.Credentials
    approver: Approver
    seed: int

    async def run(self, story: Story) -> None:
        rng = Random(f"{self.seed} {story.name}")
        sessions = await self._sessions(story, rng)
        for step in story.steps:
            clients = [rng.choice(ways) for ways in sessions]
            maker, reader = clients[step.maker], clients[step.reader]
            rule = step.label if step.label in LABELS else rng.choice(list(RULES))
            if step.approves_after:
                await self._take_then_approve(step, maker, reader, rule)
            else:
                await self.routes.take(step, maker, reader)
            await asyncio.gather(*(client.send(rule) for client in clients), reader.send("leak"))

    async def _take_then_approve(
        self, step: Step, maker: Client, reader: Client, rule: str
    ) -> None:
        """The approval is of the capability's `sensitive`, so it does not meet the rule."""
        send = reader.new_send(rule)
        name = f"outbox.{rule}.reviewed"
        ticket = await reader.call(name, {"id": send.id}, paths=("/reach",), message_id=send.id)
        await self.routes.take(step, maker, reader)
        if field(ticket, "status") != "awaiting_approval":
            return
        send = replace(send, received=dict(reader.session.received))
        while (await self.approver.approve(field(ticket, "call_id"))).result == "unavailable":  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        await reader.record(replace(send, had_waited=True), await reader.poll(ticket, seconds=0))

    async def _sessions(self, story: Story, rng: Random) -> list[list[Client]]:
        """For each session, the clients that are in it."""
        ways: list[list[tuple[str, str]]]
        keys, name = self.credentials.keys, story.name
        match story.identity:
            case Identity.KEY:
                own = [[(keys[catalogue.PROGRAM], f"{name}{end}")] for end in "abc"]
                ways = [*own, [(keys[catalogue.OTHER_PROGRAM], f"{name}a")]]
            case Identity.PERSON:  # Each client is one session, whichever it names.
                tokens = [*self.credentials.people.pop(), self.credentials.people.pop()[0]]
                ways = [[(token, named) for named in ("", "a", "b")] for token in tokens]
            case _:
                is_called_back = story.identity == Identity.CALLED_BACK
                agent = catalogue.CALLED_BACK if is_called_back else catalogue.PROGRAM
                token = await self._token(agent, user=name)
                bound = await self._token(agent, user=name, session_id="a")
                others = [{"user": f"not {name}"}, {"user": name, "tenant": "acme"}]
                other = await self._token(agent, **rng.choice(others))
                ways = [[(token, "a"), (bound, "")], [(token, "b")], [(token, "")], [(other, "a")]]
        owners = [name] * plan.STRANGER + [f"stranger in {name}"]
        sessions = [Session(owner, str(number)) for number, owner in enumerate(owners)]
        return [
            [Client(self.gateway, Random(rng.random()), session, *way) for way in its_ways]
            for session, its_ways in zip(sessions, ways, strict=True)
        ]

    async def _token(self, agent: str, **bound: str) -> str:
        client = {"client_id": agent, "client_secret": self.credentials.keys[agent]}
        form = {"grant_type": "client_credentials", "expires_in": "3600", **client, **bound}
        url = f"{self.gateway.urls[0]}/oauth/token"
        for _ in range(4 * ATTEMPTS):
            with suppress(aiohttp.ClientError):
                async with self.gateway.http.post(url, data=form, raise_for_status=True) as reply:
                    return str((await reply.json())["access_token"])
            await asyncio.sleep(0.5)
        raise FailedRun("The gateway gave no token.")
