"""Checking at each call that a signed-in person, their client and their groups still hold."""

from collections import defaultdict
from collections.abc import Callable

from accounts import memberships
from accounts.person_cache import cached_by_person
from acl.callers import Caller, SignIn
from acl.policy import Policy
from acl.sign_in.models import ClientConnection

# The agent's id for each connection's id.
Connections = dict[str, int]
Confirm = Callable[[Policy, Caller], Caller | None]


async def confirm(policy: Policy, caller: Caller) -> Caller | None:
    """The caller with its person's current groups, or None if the sign-in no longer holds."""
    if caller.restrictions.sign_in is None:
        return caller
    username = caller.restrictions.user or ""
    groups = await memberships.groups_of(username)
    return _confirmed(policy, caller, groups, await _cached_connections(username))


def confirm_blocking(policy: Policy, caller: Caller) -> Caller | None:
    """The same as `confirm`, for code that uses the ORM."""
    if caller.restrictions.sign_in is None:
        return caller
    return prefetch_sign_ins([caller.restrictions.user or ""])(policy, caller)


def prefetch_sign_ins(usernames: list[str]) -> Confirm:
    """Read these people at once, and return a `confirm_blocking` for them that makes no query."""
    groups, connections = memberships.groups_of_each(usernames), _load_connections(usernames)

    def confirm_one(policy: Policy, caller: Caller) -> Caller | None:
        if caller.restrictions.sign_in is None:
            return caller
        username = caller.restrictions.user or ""
        return _confirmed(policy, caller, groups.get(username), connections.get(username))

    return confirm_one


def _confirmed(
    policy: Policy, caller: Caller, groups: tuple[str, ...] | None, connections: Connections | None
) -> Caller | None:
    assert caller.restrictions.sign_in
    connection = caller.restrictions.sign_in.connection
    agent = policy.enabled_agents.get((connections or {}).get(connection, 0))
    if groups is None or agent is None or not agent.admits(groups):
        return None
    if caller.is_person and agent.id != caller.agent.id:
        return None
    return caller.restricted(sign_in=SignIn(connection, groups))


def _load_connections(usernames: list[str]) -> dict[str, Connections]:
    found: dict[str, Connections] = defaultdict(dict)
    rows = ClientConnection.objects.filter(person__username__in=usernames)
    for username, connection, agent_id in rows.values_list("person__username", "id", "agent"):
        found[username][connection] = agent_id
    return found


_cached_connections = cached_by_person(_load_connections)
