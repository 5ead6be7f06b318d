"""What authentication would decide about a simulated caller, and who can act through an agent."""

from acl.callers import Caller
from acl.policy import Policy
from gateway.remote_agents.models import Route

# What is named in place of a rule when the caller could not have authenticated.
CANNOT_SIGN_IN = "(cannot sign in)"
NO_KEYS = "(agent has no keys)"


def refusal(caller: Caller) -> str | None:
    """Why `sign_in`, or the lack of it, keeps this caller out."""
    if not caller.agent.spec.enabled:
        return None  # The checks report this themselves.
    if caller.is_person:
        return None if caller.agent.admits(caller.groups) else CANNOT_SIGN_IN
    return NO_KEYS if caller.agent.spec.sign_in else None


def groups_by_agent(policy: Policy) -> dict[str, frozenset[str]]:
    """For each agent that can act for a signed-in person, the groups that such a person needs.

    The person needs one of them. An agent that serves a route acts for anyone whose call it serves.
    """
    own = {
        agent.name: frozenset(agent.spec.sign_in.groups)
        for agent in policy.enabled_agents.values()
        if agent.spec.sign_in
    }
    if not own:
        return {}
    targets = {route.settings["target"] for route in Route.objects.filter(enabled=True)}
    targets &= {agent.name for agent in policy.enabled_agents.values()}
    return dict.fromkeys(targets, frozenset[str]().union(*own.values())) | own
