"""Call an Agent-Reach gateway, and publish functions through one."""

from agent_reach.blocking import ReachClient
from agent_reach.client import AsyncReachClient
from agent_reach.errors import ConnectionLost, ConnectRequired, OutcomeUnknown, ReachError
from agent_reach.handlers import (
    CallContext,
    NonRetryableError,
    RetryableError,
    current_call,
    handler,
)
from agent_reach.results import Capability, Result, Tool, verify_callback
from agent_reach.server import ReachServer
from agent_reach.toolcalls import SYSTEM_PROMPT

__all__ = [
    "SYSTEM_PROMPT",
    "AsyncReachClient",
    "CallContext",
    "Capability",
    "ConnectRequired",
    "ConnectionLost",
    "NonRetryableError",
    "OutcomeUnknown",
    "ReachClient",
    "ReachError",
    "ReachServer",
    "Result",
    "RetryableError",
    "Tool",
    "current_call",
    "handler",
    "verify_callback",
]
