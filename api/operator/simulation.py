"""`explain/`, and the shapes of a replay and of a leak check."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import Scope
from acl.callers import TokenRestrictions
from api.operator.base import OperatorView, StrictSerializer
from audit.models import CallRecord
from gateway.simulation import explain, leak_notes
from gateway.simulation.evaluate import Verdict
from gateway.simulation.explanation_text import describe
from gateway.simulation.leaks import Step
from gateway.simulation.rights import labels_to_assume, require_overview
from runtime.errors import ConfigError, did_you_mean

_VERDICTS = [verdict.value for verdict in Verdict]


def _optional(help_text: str) -> serializers.CharField:
    return serializers.CharField(
        default=None, allow_null=True, allow_blank=True, trim_whitespace=False, help_text=help_text
    )


def _texts(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), **options)


class ExplainSerializer(StrictSerializer):
    agent = serializers.CharField()
    capability = serializers.CharField()
    arguments = serializers.JSONField(default=dict, help_text="An object, or its JSON text.")
    role = _optional("Use only this one of its roles.")
    user = _optional("With a token bound to this user.")
    tenant = _optional("With a token bound to this tenant.")
    session_id = _optional("With a token bound to this session.")
    person = _optional("As this person, signed in with their current groups.")
    client = _optional("With the labels of this connected client of the person's.")
    groups = _texts(default=list, max_length=1000, help_text="As a person in just these groups.")
    labels = _texts(default=list, max_length=1000, help_text="With just these labels.")


class ReasonSerializer(serializers.Serializer[Any]):
    title = serializers.CharField()
    text = serializers.CharField()


class ExplanationSerializer(serializers.Serializer[Any]):
    decision = serializers.ChoiceField(_VERDICTS, source="verdict")
    capability = serializers.CharField(source="name")
    decided_by = serializers.CharField(help_text="Empty if no rule decided.")
    message = serializers.CharField(help_text="What the agent would be told of a refusal.")
    lines = ReasonSerializer(many=True, help_text="As `reach explain` prints them.")


class Explain(OperatorView):
    scope = Scope.READ

    @extend_schema(
        summary="Give the decision on a call and the rules behind it, without sending it",
        request=ExplainSerializer,
        responses=ExplanationSerializer,
    )
    def post(self, request: Request) -> Response:
        require_overview(self.actor)
        asked, config = self.validated(ExplainSerializer), self.config()
        if (agent := config.policy.agents.get(asked["agent"])) is None:
            fix = did_you_mean(asked["agent"], config.policy.agents)
            raise ConfigError(f"There is no agent '{asked['agent']}'.{fix}", ("agent",))
        if asked["person"]:
            require_overview(self.actor, CallRecord)
        bound = {key: asked[key] for key in ("role", "user", "tenant", "session_id")}
        who = asked["person"], asked["groups"], asked["client"] or ""
        caller = explain.caller_for(config, agent, TokenRestrictions(**bound), *who)
        labels = labels_to_assume(self.actor, asked["labels"])
        found = explain.explain(config, caller, asked["capability"], asked["arguments"], labels)
        lines = [{"title": title, "text": text} for title, text in describe(found)]
        return Response(ExplanationSerializer(vars(found) | {"lines": lines}).data)


class DifferenceSerializer(serializers.Serializer[Any]):
    calls = serializers.IntegerField()
    agent = serializers.CharField()
    capability = serializers.CharField(source="name")
    today = serializers.ChoiceField(_VERDICTS)
    draft = serializers.ChoiceField(_VERDICTS)
    rule = serializers.CharField()
    samples = _texts()


class HandlingChangeSerializer(serializers.Serializer[Any]):
    is_added = serializers.BooleanField()
    key = serializers.CharField()
    value = serializers.CharField()
    is_certain = serializers.BooleanField()
    calls = serializers.IntegerField()

    def to_representation(self, instance: Any) -> dict[str, Any]:
        change, calls = instance
        return super().to_representation(change._asdict() | {"calls": calls})


class ReplaySerializer(serializers.Serializer[Any]):
    calls = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    totals = serializers.DictField(child=serializers.IntegerField())
    handling = HandlingChangeSerializer(many=True)
    differences = DifferenceSerializer(many=True)


class ConditionSerializer(serializers.Serializer[Any]):
    of = serializers.CharField()
    when = serializers.CharField()


class LeakStepSerializer(serializers.Serializer[Any]):
    step = serializers.CharField()
    action = serializers.CharField()
    capability = serializers.CharField()
    agent = serializers.CharField()
    through = _texts()
    conditions = ConditionSerializer(many=True)
    notes = _texts()

    def to_representation(self, instance: Step) -> dict[str, Any]:
        return {
            "step": instance.kind,
            "action": leak_notes.action(instance),
            "capability": instance.call.tool.name,
            "agent": instance.call.agent,
            "through": [call.tool.name for call in instance.through],
            "conditions": [{"of": name, "when": when} for name, when in instance.conditions],
            "notes": list(leak_notes.notes(instance)),
        }


class LeakSerializer(serializers.Serializer[Any]):
    agent = serializers.CharField()
    path = LeakStepSerializer(many=True, source="steps")


class LeakReportSerializer(serializers.Serializer[Any]):
    leaks = LeakSerializer(many=True)
    undescribed_connectors = _texts(source="undescribed")
