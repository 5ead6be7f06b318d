"""The specs of agents and rules, as manifests and forms give them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, StrictStr, model_validator

from connectors.base import Effect
from connectors.egress import WebUrl
from registry.conditions import Condition
from registry.names import Pattern
from registry.specs import Entry, RateLimit
from runtime.specs import Amount, FieldError, JsonObject, Label, OneOrMany, Spec, checked_label

EVERYONE: Literal["*"] = "*"

ToolMode = Literal["all", "search"]
Hint = dict[str, Annotated[list[StrictStr | StrictInt], OneOrMany]]
RuleRole = Annotated[str, AfterValidator(lambda r: r if r == EVERYONE else checked_label(r))]


class Budget(Spec):
    per_session: Amount | None = None
    per_day: Amount | None = Field(None, description="Days end at midnight UTC.")


class SignInPolicy(Spec):
    groups: Annotated[list[Label], OneOrMany] = Field(
        min_length=1, description="Their members may connect a client as this agent."
    )


class AgentSpec(Entry):
    description: str = ""
    roles: Annotated[list[Label], OneOrMany] = []
    sign_in: SignInPolicy | None = Field(None, description="An agent with this has no keys.")
    tool_mode: ToolMode = Field(
        "all", description="With 'search', a model searches for tools instead of getting them all."
    )
    profile: JsonObject = Field({}, description="Facts about the agent, for tokens and conditions.")
    resource_hint: Hint = Field(
        {}, description="For each kind of resource, the values it may use; '*' means all."
    )
    cost_budget: Budget | None = None
    rate_limit: RateLimit | None = None
    session_rate_limit: RateLimit | None = None
    user_rate_limit: RateLimit | None = None
    tenant_rate_limit: RateLimit | None = None
    callback_url: WebUrl | None = Field(None, description="Told when a deferred call ends.")


class RuleSpec(Entry):
    description: str = ""
    role: Annotated[list[RuleRole], OneOrMany] = Field(
        min_length=1, description="The roles that it applies to; '*' means every agent."
    )
    groups: Annotated[list[Label], OneOrMany] | None = Field(
        None, min_length=1, description="It then applies only to their members who have signed in."
    )
    allow: Annotated[list[Pattern], OneOrMany] = Field(
        [], description="Capabilities' names; '*' stands for anything, dots included."
    )
    deny: Annotated[list[Pattern], OneOrMany] = Field([], description="A deny always wins.")
    effect: Annotated[list[Effect], OneOrMany] | None = Field(
        None, min_length=1, description="Confines the allow to capabilities with these effects."
    )
    when: Condition | None = Field(
        None, description="CEL over args, capability, agent, user, groups and now."
    )

    @model_validator(mode="after")
    def _check_allow_or_deny(self) -> Self:
        if not self.allow and not self.deny:
            raise FieldError("A rule needs an 'allow' or a 'deny'.", ("allow",))
        if self.effect and not self.allow:
            raise FieldError("'effect' confines an allow, and this rule has none.", ("effect",))
        return self
