"""Getting one item of data by each of the routes that data can take out of the gateway."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from agent_reach import current_call, handler

from bench.chaos.labels.catalogue import HELPERS, Credentials
from bench.chaos.labels.clients import ATTEMPTS, MODEL_PATHS, WAIT_S, Client, field
from bench.chaos.labels.plan import LABELS, RULES, Route, Step
from bench.chaos.labels.upstream import Upstream

_FILE_ROUTES = Route.FILE, Route.FILE_RESOURCE, Route.FILE_COPY, Route.ATTACHMENT
_FORMS = {Route.ERROR: "error", Route.CHUNK: "stream", Route.STORED_RESULT: "long"}
_FORMS |= dict.fromkeys(_FILE_ROUTES, "file")


@dataclass(frozen=True)
class Note:
    """A call for a step's item. A rule labels it by its arguments, or else by its result."""

    family: str
    arguments: dict[str, Any]

    def by(self, verb: str) -> tuple[str, dict[str, Any]]:
        return f"notes.{self.family}.{verb}", self.arguments


class Routes:
    def __init__(self, upstream: Upstream, credentials: Credentials) -> None:
        self._upstream, self._keys = upstream, credentials.keys
        self._loop = asyncio.get_running_loop()
        # What a helper is to do, and for whom, by the argument that it is called with.
        self._jobs: dict[str, tuple[Step, Client]] = {}

    async def take(self, step: Step, maker: Client, reader: Client) -> str:
        """The text of the last reply."""
        maker.gateway.history.owners[step.item] = maker.session.owner
        maker.session.asked_for.add(step.label)
        if maker.depth < step.depth:
            return await maker.call(*self._job(step, maker))
        called_back = self._expect_callback(step, maker)
        family = "by_args"
        if _FORMS.get(step.route) in (None, "long"):  # Only these have a result for a rule to read.
            family = maker.rng.choice(("by_args", "by_result"))
        form = _FORMS.get(step.route, "plain")
        note = Note(family, {"label": step.label, "item": step.item, "form": form})
        call = note.by(maker.rng.choice(("read", "write")))
        match route := step.route:
            case Route.REPLY | Route.ERROR:
                return await maker.call(*call, route)
            case Route.CHUNK:
                return await maker.call(*note.by("read"), route, paths=("/reach",))
            case Route.RESOURCE:
                uri = f"notes://{step.label}/{step.item}"
                return await maker.mcp("resources/read", route, uri=uri)
            case Route.CALLBACK:
                await maker.call(*call, queued=True)
                with suppress(TimeoutError):
                    await asyncio.wait_for(called_back.wait(), WAIT_S)
                return ""
            case Route.DUPLICATE:
                await maker.call(*note.by("write"), queued=True)
                for _ in range(ATTEMPTS):  # The refusal holds the data once that call has ended.
                    reply = await maker.call(*note.by("write"), route, MODEL_PATHS)
                    if field(reply, "state") not in ("queued", "running"):
                        break
                    await asyncio.sleep(0.1)
                return reply
        return await self._take_with_reader(step, maker, reader, note)

    async def _take_with_reader(self, step: Step, maker: Client, reader: Client, note: Note) -> str:
        route, is_owner = step.route, reader.session.owner == maker.session.owner
        call = note.by(maker.rng.choice(("read", "write")))
        if is_owner:
            reader.session.asked_for.add(step.label)
        match route:
            case Route.POLL:
                return await reader.poll(await maker.call(*call, queued=True))
            case Route.WAIT_TOOL:
                call_id = field(await maker.call(*call, queued=True), "call_id")
                asked = {"call_id": call_id, "seconds": WAIT_S}
                return await reader.call("reach-wait", asked, route, MODEL_PATHS)
            case Route.CANCELLATION:
                return await reader.cancel(await maker.call(*note.by("write")))
            case Route.REPEAT:
                await maker.call(*note.by("write"), message_id=step.item)
                if not is_owner:  # Another owner's message id would make a call of its own.
                    return ""
                return await reader.call(*note.by("write"), route, message_id=step.item)
            case Route.STORED_RESULT:
                summary = await maker.call(*call, paths=MODEL_PATHS)
                return await _read(reader, field(summary, "result_ref"), route, "rows[100]")
            case Route.AGENTS_ANSWER:
                if is_owner:  # The answer may hold anything that the agent knew.
                    reader.session.asked_for |= maker.session.asked_for
                nested = replace(step, route=Route.REPLY, depth=1)
                queued = await maker.call(*self._job(nested, maker), queued=True)
                return await reader.poll(queued, route)
        file = field(await maker.call(*call), "file")
        match route:
            case Route.FILE:
                return await _read(reader, file, route)
            case Route.FILE_RESOURCE:
                return await reader.mcp("resources/read", route, uri=file)
            case Route.FILE_COPY:
                return await reader.call("notes.copy", {"file": file}, route)
        if file and step.label in LABELS:
            await reader.send(step.label, file, step.label if is_owner else "")
        return ""

    def _expect_callback(self, step: Step, maker: Client) -> asyncio.Event:
        """An agent with a callback gets one for each queued call, whichever the route is."""
        arrived = asyncio.Event()

        async def receive(text: str) -> None:
            await first.receive(text, Route.CALLBACK)
            arrived.set()

        first = self._jobs[f"{step.item}/0"][1] if maker.depth else maker
        self._upstream.callbacks[step.item] = receive
        return arrived

    def _job(self, step: Step, caller: Client) -> tuple[str, dict[str, Any]]:
        job = f"{step.item}/{caller.depth}"
        self._jobs[job] = step, caller
        return f"{HELPERS[caller.depth]}.work", {"job": job}

    def handler_for(self, helper: str) -> Callable[..., Any]:
        """It runs on the SDK's own event loop, and hands the work back to this one."""

        @handler(f"{helper}.work", effect="read")
        async def work(job: str) -> str:
            call = current_call()
            assert call
            serving = self._serve(self._keys[helper], call.header, *self._jobs[job])
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(serving, self._loop))

        return work

    async def _serve(self, key: str, context: str, step: Step, caller: Client) -> str:
        nested = replace(
            caller, credential=key, session_id="", context=context, depth=caller.depth + 1
        )
        await nested.send(nested.rng.choice([*nested.session.received] or [*RULES]))
        return await self.take(step, nested, nested)


async def _read(reader: Client, reference: str, route: Route, path: str = "") -> str:
    if reader.rng.random() < 0.5:
        query = f"?path={path}" if path else ""
        return await reader.request(f"/results/{reference}{query}", route=route)
    asked = {"result_ref": reference, "path": path}
    return await reader.call("reach-read-result", asked, route, MODEL_PATHS)
