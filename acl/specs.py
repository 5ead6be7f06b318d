"""The specs of agents and rules, as manifests and forms give them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from django.utils.translation import gettext as _
from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StrictStr, model_validator

from connectors.base import Effect
from connectors.egress import WebUrl
from registry.conditions import RESULT_IS_FOR_LABELS, ResultCondition, reads_result
from registry.names import Pattern
from registry.specs import DATA_CONTROL_KEYS, Approvers, Entry, RateLimit
from runtime.specs import Amount, FieldError, JsonObject, Label, OneOrMany, Spec, checked_label

EVERYONE: Literal["*"] = "*"

ToolMode = Literal["all", "search"]
Hint = dict[str, Annotated[list[StrictStr | StrictInt], OneOrMany]]
RuleRole = Annotated[str, AfterValidator(lambda r: r if r == EVERYONE else checked_label(r))]
PrivateData = Literal["email", "phone", "card", "national_id", "credential"]
MATCH_KEYS = ("require_approval", "waive_approval", *DATA_CONTROL_KEYS)


def _from_boolean(value: object) -> object:
    return {} if value is True else None if value is False else value


def controls_in(rule: Mapping[str, Any]) -> dict[str, list[str]]:
    """The keys of a rule that go with `match` and are set, each with the words that it lists."""
    return {
        key: value if isinstance(value, list) else [value] if isinstance(value, str) else []
        for key in MATCH_KEYS
        if (value := rule.get(key)) not in (None, False, [])
    }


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
    when: ResultCondition | None = Field(
        None, description="CEL over args, capability, agent, user, groups, session.labels and now."
    )
    match: Annotated[list[Pattern], OneOrMany] = Field(
        [], description="The capabilities to hold, label, redact or hook. It grants no access."
    )
    require_approval: Annotated[
        Approvers | None, BeforeValidator(_from_boolean, Approvers | bool | None)
    ] = None
    waive_approval: bool = Field(False, description="Lifts a capability's 'sensitive'.")
    label: Annotated[list[Label], OneOrMany] = Field(
        [], description="Words that the call's data adds to its session."
    )
    redact: Annotated[list[PrivateData], OneOrMany] = Field(
        [], description="Kinds of value to replace in all that the caller gets."
    )
    redact_fields: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany] = Field(
        [], description="Names of fields whose values are replaced."
    )
    hook: Label | None = Field(None, description="The outside service to ask.")

    @property
    def controls(self) -> dict[str, list[str]]:
        return controls_in(vars(self))

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        given = list(self.controls)
        if given and not self.match:
            raise FieldError(
                _("Name the capabilities for '%s' in 'match'.") % given[0], (given[0],)
            )
        if self.match and not given:
            raise FieldError(_("'match' needs one of: %s.") % ", ".join(MATCH_KEYS), ("match",))
        if not (self.allow or self.deny or self.match):
            raise FieldError(_("A rule needs an 'allow', a 'deny' or a 'match'."), ("allow",))
        if self.effect and not self.allow:
            raise FieldError(_("'effect' confines an allow, and this rule has none."), ("effect",))
        if self.require_approval and self.waive_approval:
            raise FieldError(
                _("A rule cannot both require and waive approval."), ("waive_approval",)
            )
        only_labels = given == ["label"] and not (self.allow or self.deny)
        if self.when and reads_result(self.when) and not only_labels:
            raise FieldError(_(RESULT_IS_FOR_LABELS), ("when",))
        return self
