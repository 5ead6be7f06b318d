"""The specs of connectors and capabilities: the keys that an operator may declare."""

from functools import cache
from typing import Annotated, Any, Literal, Self, cast

from django.utils.translation import gettext as _
from pydantic import Field, ValidationInfo, create_model, field_validator, model_validator

from connectors.base import Config, Effect, Operation, connector_class
from registry.arguments import declared_names
from registry.conditions import Condition
from registry.names import Name
from registry.schemas import check_schema
from runtime.errors import Place, did_you_mean
from runtime.jmespaths import Path
from runtime.specs import STORED, Amount, Count, FieldError, JsonObject, Label, OneOrMany, Spec

MAX_RESULT_CHARS = 16_000
BOUND = "$from"
BOUND_SOURCES = ("user", "tenant", "session_id", "agent")

Sends = Literal["none", "writes", "all"]


class Entry(Spec):
    """Something with a name, which a manifest lists and the console edits."""

    name: Label
    enabled: bool = True


class RateLimit(Spec):
    capacity: Count = Field(description="How many calls may come at once.")
    refill_per_second: Annotated[Amount, Field(ge=1e-6)] = Field(
        description="How many a second after that."
    )

    @property
    def pair(self) -> tuple[int, float]:
        return self.capacity, self.refill_per_second


class Breaker(Spec):
    failures: Count = Field(10, description="Failed calls in a row that open it.")
    open_seconds: Amount = Field(5, gt=0, description="The wait before it lets a probe through.")


class DataFlow(Spec):
    """An operator's description of a connector. It changes no call: only rules do that."""

    # Whether outsiders can write what it returns.
    untrusted: bool
    private: bool
    # The calls that can send data out. One that takes a URL always can.
    sends: Sends


class ConnectorSpec(Entry, Config):
    type: str = "http"
    description: str = ""
    max_concurrency: Count = Field(512, description="Calls in flight, for each process.")
    rate_limit: RateLimit | None = None
    breaker: Breaker = Field(default_factory=Breaker)
    data_flow: DataFlow | None = None


class Approvers(Spec):
    by: Literal["user"] | None = Field(
        None, description="A person who signed in confirms their own call. Others need approvers."
    )
    groups: Annotated[list[Label], OneOrMany] = Field(
        [], description="Who may decide. Without any, the approvers."
    )
    quorum: Count = Field(1, description="How many different people must approve.")
    expires_in: Count = Field(86400, description="Seconds.")


class Approval(Approvers):
    when: Condition | None = Field(None, description="CEL. Without it, every call needs approval.")


class Retry(Spec):
    max_attempts: Annotated[Count, Field(le=20)] = 3
    backoff_base_ms: Amount = 200
    backoff_factor: Annotated[Amount, Field(ge=1, le=100)] = 2


class Confirm(Spec):
    capability: Name = Field(description="A read that shows whether the write took effect.")
    arguments: dict[str, Path] = Field({}, description="JMESPath over args, result and call_id.")
    expect: Path = Field(description="JMESPath over its reply and args; true confirms the write.")


class Context(Spec):
    capability: Name = Field(description="A read whose result the call's ticket shows.")
    arguments: dict[str, Path] = Field({}, description="JMESPath over args.")
    show: Path | None = Field(None, description="JMESPath to the part of its result to show.")


# The keys of a capability that name a read, which the gateway makes on the operator's authority.
NAMED_READ_KEYS = ("confirm", "context")
# The keys of a rule that restrict a call's data. `accounts` needs them, and may not import `acl`.
DATA_CONTROL_KEYS = ("label", "redact", "redact_fields", "hook")


class Imported(Spec):
    """What an import wrote, so that the next one can tell an operator's edits from its own."""

    operation: str
    name: str | None = None
    digests: dict[str, str]
    # What an MCP server says of its tool. It is used only to propose a connector's `data_flow`.
    hints: dict[str, bool] = {}


class CapabilitySpec(Entry, Operation):
    name: Name
    description: str = Field("", description="Written for the model that chooses a tool.")
    connector: Label
    input_schema: JsonObject = {"type": "object", "properties": {}}
    output_schema: JsonObject | None = None
    effect: Effect | None = Field(None, description="By default, what the operation implies.")
    aliases: dict[str, Annotated[list[str], OneOrMany]] = Field(
        {}, description="Other accepted names for an argument."
    )
    fixed: JsonObject = Field({}, description="Always sent, never shown, never overridden.")
    resources: dict[str, str] = Field(
        {}, description="For each kind of resource hint, the argument that it bounds."
    )
    sensitive: bool = Field(False, description="Every call needs a person's approval.")
    approval: Approval | None = None
    context: Context | None = None
    mode: Literal["sync", "async"] = "sync"
    timeout_ms: Count | None = Field(
        None, description="For all attempts together. By default 10 s; 10 min in the background."
    )
    retry: Retry = Field(default_factory=Retry)
    rate_limit: RateLimit | None = None
    max_calls_per_trace: Count | None = None
    cost: Amount = Field(0, description="What one call takes from the agent's budget.")
    evidence: Path | None = Field(None, description="JMESPath to what a real success holds.")
    result: Path | None = Field(
        None, description="JMESPath to what the agent is given. 'evidence' sees the whole reply."
    )
    confirm: Confirm | None = None
    repeatable: bool = Field(
        False, description="Identical calls are meant, as with a click, so none is a duplicate."
    )
    audit: Literal["masked", "fields"] = Field(
        "masked", description="With 'fields', the log keeps field names alone."
    )
    max_result_chars: Annotated[Count, Field(ge=2000)] = Field(
        MAX_RESULT_CHARS, description="A model gets a longer result as a summary."
    )
    imported: Imported | None = None

    @property
    def actual_effect(self) -> Effect:
        return self.effect or self.default_effect()

    @property
    def approval_policy(self) -> Approval | None:
        return self.approval or (Approval() if self.sensitive else None)

    @field_validator("input_schema", "output_schema")
    @classmethod
    def _schema_is_usable(cls, schema: Any, info: ValidationInfo) -> Any:
        if schema is not None and info.context != STORED:
            check_schema(schema, arguments=info.field_name == "input_schema")
        return schema

    @field_validator("fixed")
    @classmethod
    def _bound_values_have_a_source(cls, fixed: dict[str, Any]) -> dict[str, Any]:
        for name, value in fixed.items():
            if (source := bound_source(value)) is not None and source not in BOUND_SOURCES:
                raise FieldError(
                    _("'%(key)s' takes one of: %(sources)s.")
                    % {"key": BOUND, "sources": ", ".join(BOUND_SOURCES)},
                    (name,),
                )
        return fixed

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.sensitive and self.approval and self.approval.when:
            raise FieldError(
                _(
                    "'sensitive: true' asks approval for every call, and 'approval.when' only for "
                    "some. Remove one of them."
                ),
                ("sensitive",),
            )
        if self.confirm and self.actual_effect == "read":
            raise FieldError(_("A read has no effect to confirm. Remove 'confirm'."), ("confirm",))
        return self

    @model_validator(mode="after")
    def _arguments_are_declared(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        declared = declared_names(self.input_schema) | self.fixed.keys()

        def require(argument: str, place: Place) -> None:
            if argument not in declared:
                fix = did_you_mean(argument, declared) or " " + _("Add it to the schema.")
                raise FieldError(_("There is no argument '%s'.") % argument + fix, place)

        for argument in self.needed_arguments():
            require(argument, (self.template_key,))
        for argument, place in self.other_arguments().items():
            require(argument, place)
        for kind, argument in self.resources.items():
            require(argument, ("resources", kind))
        taken = set(declared)
        for argument, aliases in self.aliases.items():
            require(argument, ("aliases", argument))
            if clash := taken.intersection(aliases):
                raise FieldError(
                    _("'%s' already names an argument.") % min(clash), ("aliases", argument)
                )
            taken.update(aliases)
        return self


def bound_source(fixed_value: Any) -> Any:
    """For a `fixed` value written `{$from: user}`, what it takes from the caller."""
    return fixed_value.get(BOUND) if isinstance(fixed_value, dict) else None


@cache
def connector_spec(kind: str) -> type[ConnectorSpec]:
    """Every key of a connector of this type: the common ones, and the type's own."""
    bases = (connector_class(kind).config_type, ConnectorSpec)
    return cast(type[ConnectorSpec], create_model("Connector", __base__=bases))


@cache
def capability_spec(kind: str) -> type[CapabilitySpec]:
    """Every key of a capability on a connector of this type."""
    bases = (connector_class(kind).operation_type, CapabilitySpec)
    return cast(type[CapabilitySpec], create_model("Capability", __base__=bases))
