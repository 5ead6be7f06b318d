"""The connector that calls one of a remote agent's live instances."""

import secrets
from time import monotonic
from typing import Any

import aiohttp
from pydantic import Field, PrivateAttr

from connectors import large_replies
from connectors.base import (
    Answered,
    BaseConnector,
    ChainCutOff,
    Config,
    LostWithOneServer,
    NotSent,
    Operation,
    Outbound,
    PerhapsSent,
    SendError,
    error_body,
)
from connectors.http import client, replies
from gateway.remote_agents.instances import HEARTBEAT_S, InstancePool, LiveInstance
from gateway.remote_agents.routes import RouteBinding
from runtime import jsontext
from runtime.specs import Label

_MAX_MESSAGE = 2000
_NO_INSTANCE = "no instance of its agent is running"


class AgentConfig(Config):
    agent: Label = Field(description="The agent whose instances are called, under its routes.")

    def origin(self) -> str:
        return f"agent:{self.agent}"


class AgentOperation(Operation):
    _binding: RouteBinding | None = PrivateAttr(None)


class NotStarted(NotSent):
    """This instance did not start on the call, so another instance may take it."""


class AgentConnector(BaseConnector[AgentConfig, AgentOperation]):
    config_type = AgentConfig
    operation_type = AgentOperation
    console_may_add = True
    calls_back = True

    def __init__(self, config: AgentConfig, reveal: Any) -> None:
        super().__init__(config, reveal)
        self._instances = InstancePool(config.agent)

    async def send(self, operation: AgentOperation, outbound: Outbound) -> Any:
        name: str = operation.name  # type: ignore[attr-defined]
        if (binding := operation._binding) is None:
            raise NotSent("no route leads to its agent", transient=False)
        deadline, tried = monotonic() + outbound.seconds_left, set[str]()
        failure = NotSent(_NO_INSTANCE)
        for refresh in (False, True):
            serving = await self._instances.serving(name, binding, refresh=refresh)
            for instance in [one for one in serving if one.id not in tried]:
                tried.add(instance.id)
                instance.in_flight += 1
                instance.last_used = monotonic()
                try:
                    return await self._call(instance, name, outbound, deadline - monotonic())
                except NotStarted as error:
                    instance.unhealthy_until, failure = monotonic() + HEARTBEAT_S, error
                except PerhapsSent as error:
                    if error.transient:  # The instance failed, and not only its handler.
                        instance.unhealthy_until = monotonic() + HEARTBEAT_S
                        if any(one.unhealthy_until < monotonic() for one in serving):
                            raise LostWithOneServer(str(error)) from None
                    raise
                finally:
                    instance.in_flight -= 1
        raise failure

    async def probe(self) -> None:
        if await self._instances.is_empty():
            raise NotSent(_NO_INSTANCE)

    async def _call(
        self, instance: LiveInstance, name: str, outbound: Outbound, seconds: float
    ) -> Any:
        assert outbound.context
        # These fields are signed, so the request is valid only once and only at this instance.
        single_use = {"instance": instance.id, "nonce": secrets.token_hex(12)}
        body = jsontext.dumps({"name": name, "arguments": outbound.arguments, **single_use})
        context = outbound.context(self.config.agent, body)
        session = client.session(instance.url.raw_host or "", for_writes=outbound.is_write)
        # If the host is unreachable, there must be time left to try another instance.
        connect = min(client.CONNECT_TIMEOUT_S, max(seconds, 0.001) / 3)
        try:
            async with session.post(
                instance.url / "reach" / "call",
                data=body,
                headers={"Content-Type": "application/json", "Reach-Context": context},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=connect),
            ) as response:
                return await _result(response)
        except aiohttp.ClientError as caught:
            error = client.send_error(caught)
        if isinstance(error, NotSent):
            raise NotStarted(str(error), transient=error.transient)
        raise error


async def _result(response: aiohttp.ClientResponse) -> Any:
    # Another service may listen at that address, and its reply must not be passed on.
    if not (outcome := response.headers.get("Reach-Outcome")):
        raise PerhapsSent("something other than its agent answered")
    try:
        result = await large_replies.parse(jsontext.loads, await replies.read_body(response))
    except jsontext.BadJson as error:
        raise PerhapsSent(f"its reply cannot be read: {error}", transient=False) from None
    if outcome == "ok":
        return result
    said = error_body(result) if isinstance(result, jsontext.LargeJson) else result
    raise _error(outcome, str(said)[:_MAX_MESSAGE])


def _error(outcome: str, message: str) -> SendError:
    match outcome:
        case "not-started":
            return NotStarted(f"its agent did not take the call ({message})")
        case "retryable":
            return NotSent(f"its agent did nothing, and said: {message}")
        case "refused":
            return Answered(422, message)
        case "chain-too-deep":
            return ChainCutOff()
    return PerhapsSent("its handler failed", transient=False)
