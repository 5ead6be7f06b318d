"""Step-up authorization: an MCP server wants scopes that a connected account's token lacks."""

from functools import partial

from accounts.connected.actions import note_missing_scope
from gateway import outcomes
from gateway.checks import accounts
from gateway.invocation import Invocation
from gateway.outcomes import Code, Outcome
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm


async def ask_to_connect_again(call: Invocation, scope: str) -> Outcome | None:
    """The reply that gives the link, or None if connecting again would not help."""
    if call.account is None:
        return None
    try:
        if not await run_orm(partial(note_missing_scope, call.account.id, scope)):
            return None
    except BackendUnavailable:
        return None
    connector = call.tool.connector
    error = accounts.connect_required(call.caller, connector).error
    assert error
    who = "the user" if connector.is_personal else "an operator of the gateway"
    return outcomes.failure(
        Code.CONNECT_REQUIRED,
        f"Nothing was done and no data was obtained: this tool needs more access to "
        f"'{connector.name}' than was granted, so {who} must connect the account again. Give the "
        f"user this link exactly as it is, and call again afterwards: {error.details['url']}",
        **error.details,
    )
