"""What a client can ask its user, and asking it to open a link, to connect or to confirm."""

import asyncio
import secrets
from time import monotonic
from typing import Any, NamedTuple

from api.builtin_tools import WAIT_TOOL
from api.mcp.messages import JsonRpcError, McpRequest
from api.request import LazyRequest
from connectors.mcp.elicitation import ELICIT
from connectors.mcp.protocol import Message
from gateway import snapshot
from gateway.checks import accounts
from gateway.outcomes import Code, Outcome
from runtime import background

URL_ELICITATION_REQUIRED = -32042
# A client calls again as soon as its user agrees to open the link, so that call waits this long
# for the account or the confirmation. Most clients allow a call 60 seconds.
HOLD_S = 20
_POLL_S = 0.25
_MODES = ("form", "url")
_MODES_OF_REVISION = {"2025-11-25": _MODES, "2025-06-18": ("form",)}
# The keys in `inputRequests`.
_CONNECT, _CONFIRM = "connect", "confirm"
_CONFIRM_STATE = "confirm:"


class _Link(NamedTuple):
    key: str
    url: str
    message: str
    # The `requestState` with which a stateless client calls again.
    state: str


def new_session_id(mcp: McpRequest) -> str:
    """The session id to give in reply to `initialize`.

    Such a client declares its capabilities only there, but it repeats a session id with each
    request. So the id records the declaration. It grants nothing, and no process stores it.
    """
    capabilities = mcp.params.capabilities
    declared = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return ".".join([*_modes_in(declared), secrets.token_urlsafe(16)])


def declared_modes(mcp: McpRequest) -> tuple[str, ...]:
    """The modes of elicitation that the client supports."""
    if mcp.stateless:
        return _modes_in(mcp.meta.client and mcp.meta.client.elicitation)
    recorded = mcp.http.META.get("HTTP_MCP_SESSION_ID", "").split(".")[:-1]
    return tuple(mode for mode in _MODES_OF_REVISION.get(mcp.revision, ()) if mode in recorded)


def input_required(requests: Message, state: str) -> Message:
    return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


def reply(mcp: McpRequest, outcome: Outcome) -> bytes | None:
    """The elicitation for this outcome, or None if the client should get the outcome as text."""
    if outcome.metadata.replayed or not (link := _link(mcp, outcome)) or not _may_ask(mcp):
        return None
    params = {"mode": "url", "url": link.url, "message": link.message}
    if mcp.stateless:
        requests = {link.key: {"method": ELICIT, "params": params}}
        return mcp.reply(input_required(requests, link.state))
    # Some clients show a model only the error's message, so that holds the link too.
    asked = [params | {"elicitationId": outcome.metadata.call_id or secrets.token_hex(16)}]
    error = JsonRpcError(URL_ELICITATION_REQUIRED, str(outcome.message), elicitations=asked)
    return error.reply(mcp.request_id)


def call_to_confirm(mcp: McpRequest) -> str | None:
    """The stored call that this request goes on with. Only its owner is given that call."""
    state = (mcp.stateless and mcp.params.request_state) or ""
    return state.removeprefix(_CONFIRM_STATE) if state.startswith(_CONFIRM_STATE) else None


def is_being_confirmed(mcp: McpRequest, outcome: Outcome) -> bool:
    """Whether the client has called again because its user has gone to the link."""
    if not (outcome.metadata.confirm_url and _may_ask(mcp)):
        return False
    if not mcp.stateless:
        return bool(outcome.metadata.replayed)
    return _accepted(mcp, _CONFIRM)


async def wait_for_account(mcp: McpRequest) -> bool:
    """Hold a call whose user has agreed to open the link. Returns whether it waited.

    The request's state names only what to wait for. The call is checked in full afterwards.
    """
    if not _accepted(mcp, _CONNECT):
        return False
    connectors, name = mcp.snapshot.catalogue.connectors.values(), mcp.params.request_state
    connector = next((one for one in connectors if one.name == name and one.is_personal), None)
    if connector is None or await accounts.find(mcp.caller, connector):
        return False
    assert isinstance(mcp.http, LazyRequest)
    deadline = monotonic() + HOLD_S
    while monotonic() < deadline and not background.stopping.is_set():
        await mcp.http.unless_client_leaves(asyncio.sleep(_POLL_S))  # No call is made if it does.
        await snapshot.current()
        if await accounts.find(mcp.caller, connector):
            break
    return True


def _link(mcp: McpRequest, outcome: Outcome) -> _Link | None:
    """A client is given each kind of link once for each call."""
    if (url := outcome.metadata.confirm_url) and call_to_confirm(mcp) is None:
        message = "This call waits for you. See what it would send, and confirm or refuse it."
        return _Link(_CONFIRM, url, message, f"{_CONFIRM_STATE}{outcome.metadata.call_id}")
    if not (outcome.error and outcome.has_code(Code.CONNECT_REQUIRED)):
        return None
    details = outcome.error.details
    if details["needs"] != accounts.USER_ACCOUNT or mcp.params.request_state is not None:
        return None
    message = f"Connect your '{details['connector']}' account, so that this tool can act as you."
    return _Link(_CONNECT, details["url"], message, details["connector"])


def _may_ask(mcp: McpRequest) -> bool:
    """A client is never asked about the stored call that it waits for."""
    return mcp.params.name != WAIT_TOOL and "url" in declared_modes(mcp)


def _accepted(mcp: McpRequest, key: str) -> bool:
    answer = (mcp.params.input_responses or {}).get(key)
    return bool(mcp.stateless and answer and answer.action == "accept")


def _modes_in(declared: Any) -> tuple[str, ...]:
    """An `elicitation` that names no mode declares only forms."""
    if not isinstance(declared, dict):
        return ()
    return tuple(mode for mode in _MODES if isinstance(declared.get(mode), dict)) or ("form",)
