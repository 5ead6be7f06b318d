"""Choosing the connected account that a call goes out with, or saying how to connect one."""

from collections import defaultdict
from urllib.parse import urlencode

from accounts import memberships
from accounts.connected import credentials
from accounts.connected.addresses import connect_url
from accounts.connected.credentials import Account
from accounts.person_cache import cached_by_person
from acl.callers import Caller
from acl.models import Allowance
from acl.sign_in import callers as sign_in
from gateway import outcomes
from gateway.invocation import NAMED_READS, Invocation
from gateway.outcomes import Code, Outcome
from registry.catalogue import CompiledConnector

# The value of `details.needs` when the user can put it right by opening the link.
USER_ACCOUNT = "user_account"

# An agent's id, a tenant and a connector's id.
Allowed = tuple[int, str, int]


async def check(call: Invocation) -> Outcome | None:
    """Refuse a new call that lacks an account, for itself or for its `confirm` check."""
    tool = call.tool
    if tool.connector.account_auth and (refusal := await choose(call)):
        return refusal
    confirm = tool.spec.confirm
    read = confirm and call.snapshot.catalogue.tools.get(confirm.capability)
    if read and read.connector.account_auth and not await find(call.caller, read.connector):
        return connect_required(call.caller, read.connector)
    return None


async def choose(call: Invocation) -> Outcome | None:
    """Set `call.account` to the account as it is now, or return the refusal if there is none."""
    caller, connector = call.caller, call.tool.connector
    account = await find(caller, connector)
    if account is None or (call.request.interface in NAMED_READS and not await _still_acts(call)):
        return connect_required(caller, connector)
    call.account = account
    return None


async def find(caller: Caller, connector: CompiledConnector) -> Account | None:
    """The account that this caller may use at a connector that needs one."""
    if not connector.is_personal:
        return await credentials.account_of(credentials.SHARED, connector)
    if not (user := caller.restrictions.user):
        return None
    if not caller.is_person:
        needed = caller.agent.id, caller.restrictions.tenant or "", connector.id
        if needed not in (await _cached_allowances(user) or ()):
            return None
    if await memberships.groups_of(user) is None:
        return None
    return await credentials.account_of(user, connector)


def connect_required(caller: Caller, connector: CompiledConnector) -> Outcome:
    """The reply is the same whether or not the user exists, or has connected an account."""
    name, user, tenant = connector.name, caller.restrictions.user, caller.restrictions.tenant
    url = connect_url(name)
    if not connector.is_personal:
        needs = "shared_account"
        advice = (
            f"'{name}' uses one account for all callers, and none is connected. Tell the user that "
            f"an operator of the gateway must connect it at {url}"
        )
    elif not user:
        needs = "bound_user"
        advice = (
            f"'{name}' uses each person's own account, and this call is made for no person. Tell "
            "the user that they must sign in with their own client, or that the program must use "
            "a token that is bound to their username. Calling again will not help."
        )
    else:
        query = {"agent": caller.agent.name, "user": user} | ({"tenant": tenant} if tenant else {})
        needs, url = USER_ACCOUNT, f"{url}?{urlencode(query)}"
        advice = (
            f"the user must first connect their own '{name}' account for this agent. Give them "
            f"this link exactly as it is, and call again once they have done so: {url}"
        )
    message = f"Nothing was done and no data was obtained: {advice}"
    return outcomes.failure(Code.CONNECT_REQUIRED, message, url=url, connector=name, needs=needs)


async def _still_acts(check: Invocation) -> bool:
    """Whether a write's caller still acts for its person. A check may run a day after the write."""
    policy, caller = check.snapshot.policy, check.caller
    if not check.tool.connector.is_personal:
        return True
    return policy.is_unrevoked(caller) and await sign_in.confirm(policy, caller) is not None


def _load_allowances(usernames: list[str]) -> dict[str, set[Allowed]]:
    found: dict[str, set[Allowed]] = defaultdict(set)
    rows = Allowance.objects.filter(person__username__in=usernames)
    for username, agent, tenant, connector in rows.values_list(
        "person__username", "agent", "tenant", "connector"
    ):
        found[username].add((agent, tenant, connector))
    return found


_cached_allowances = cached_by_person(_load_allowances)
