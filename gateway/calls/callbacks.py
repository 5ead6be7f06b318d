"""Telling an agent, at its registered URL, how its deferred call ended."""

import logging

from acl.callers import callback_secret
from connectors import webhooks
from connectors.base import SendError
from gateway import snapshot
from gateway.calls import store, waiting
from gateway.models import Call
from gateway.results import release
from runtime import jsontext

log = logging.getLogger(__name__)


async def deliver(stored: Call) -> float | None:
    """Returns the least seconds before another attempt, or None if there is no use in one."""
    config = await snapshot.current()
    agent = store.enabled_agent(config, stored)
    if not (agent and agent.spec.callback_url):
        return None
    outcome = await release.callback(config, await waiting.current_caller(config, stored), stored)
    try:
        await webhooks.deliver(
            agent.spec.callback_url,
            secret=callback_secret(agent.id),
            message_id=f"{stored.id}_{stored.state}",
            body=jsontext.dumps(outcome),
            agent=agent.id,
        )
    except SendError as error:
        # The error's body is not logged, since it may quote the call's result.
        log.info("The callback of call %s failed: %s", stored.id, error)
        return None if error.status == webhooks.GONE else webhooks.requested_delay(error)
    return None
