"""The manifest entry of a hook."""

from typing import Annotated, Literal

from pydantic import Field

from connectors.base import Variable
from connectors.egress import WebUrl
from registry.specs import Entry
from runtime.specs import Count

Stage = Literal["call", "result"]


class HookSpec(Entry):
    description: str = ""
    url: WebUrl = Field(description="It gets a signed POST for each call that a rule sends to it.")
    secret_env: Variable | None = None
    stage: Stage = Field(
        "call", description="Ask before the call is sent, or before its result is given out."
    )
    timeout_ms: Annotated[Count, Field(le=60_000)] = Field(
        2000, description="No answer within this time counts as a denial."
    )

    def origin(self) -> str:
        """A stored secret is used only while this value stays the same."""
        return self.url
