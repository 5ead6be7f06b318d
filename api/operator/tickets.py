"""`tickets/`: the calls that wait for approval."""

from typing import Any, cast
from uuid import UUID

from django import forms
from django.db.models import Q, QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.actors import PersonActor
from accounts.models import Scope
from api.operator.base import StrictSerializer
from api.operator.errors import as_conflict
from api.operator.filters import ExactFilter
from api.operator.viewsets import UUID_PATTERN, Resource
from approvals import quorum
from approvals.actions import may_see_unmasked
from approvals.models import Ticket, TicketState
from audit.masking import mask_text
from gateway import queues
from gateway.calls.actions import decide


class TicketFilter(ExactFilter):
    show = forms.ChoiceField(
        label="By default, those that wait for your decision",
        choices=[(one, one) for one in queues.TICKET_VIEWS],
        required=False,
    )
    q = forms.CharField(label="Words in a name, an id or the masked arguments", required=False)

    def condition(self) -> Q:
        is_open = self.cleaned_data["show"] == TicketState.OPEN
        return Q(expires_at__gt=timezone.now()) if is_open else Q()


class RequirementSerializer(serializers.Serializer[Any]):
    rule = serializers.CharField(help_text="Empty if the capability itself requires it.")
    by_user = serializers.BooleanField(help_text="Whether the caller's own person must confirm.")
    groups = serializers.ListField(source="deciding_groups", child=serializers.CharField())
    quorum = serializers.IntegerField()
    approvals = serializers.IntegerField()
    is_met = serializers.BooleanField()


class VoteSerializer(serializers.Serializer[Any]):
    by = serializers.CharField(source="username")
    approve = serializers.BooleanField()
    comment = serializers.CharField()
    created_at = serializers.DateTimeField()


class TicketSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(help_text="The id of its call.")
    state = serializers.ChoiceField(TicketState.values)
    agent = serializers.CharField(source="agent_name")
    capability = serializers.CharField()
    connector = serializers.CharField()
    tenant = serializers.CharField()
    user = serializers.CharField(help_text="The person that the call is bound to.")
    user_hint = serializers.CharField(help_text="The person that the agent named. Not verified.")
    session_id = serializers.CharField()
    trace_id = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField()
    closed_at = serializers.DateTimeField(allow_null=True)
    arguments = serializers.JSONField(source="masked_arguments", allow_null=True)
    requirements = RequirementSerializer(many=True)


class TicketDetailSerializer(TicketSerializer):
    masked = serializers.BooleanField(help_text="False only for those who may decide it.")
    labels = serializers.ListField(child=serializers.CharField(), help_text="Of its session.")
    votes = VoteSerializer(many=True)

    def to_representation(self, instance: Ticket) -> dict[str, Any]:
        actor = self.context["view"].actor
        unmasked = isinstance(actor, PersonActor) and may_see_unmasked(instance, actor)
        votes = VoteSerializer(instance.votes.all(), many=True).data
        return TicketSerializer(instance).data | {
            "arguments": instance.arguments() if unmasked else instance.masked_arguments,
            "requirements": RequirementSerializer(
                quorum.standing(instance).requirements, many=True
            ).data,
            "masked": not unmasked,
            "labels": list(instance.labels),
            "votes": votes
            if unmasked
            else [v | {"comment": mask_text(v["comment"])} for v in votes],
        }


class DecisionSerializer(StrictSerializer):
    comment = serializers.CharField(default="", allow_blank=True, help_text="The agent gets it.")


class Tickets(Resource):
    model = Ticket
    scope = Scope.APPROVE
    ordering = "-created_at"
    filter_form = TicketFilter
    lookup_url_kwarg = "id"
    lookup_value_regex = UUID_PATTERN

    def may_open(self) -> bool:
        # The action checks the right to decide, and its error gives the reason.
        if self.action in ("approve", "reject") or super().may_open():
            return True
        return queues.is_approver(self._person())

    def get_serializer_class(self) -> Any:
        return TicketSerializer if self.action == "list" else TicketDetailSerializer

    def get_queryset(self) -> QuerySet[Any]:
        if self.action != "list":
            return super().get_queryset()
        show, words = self.query.cleaned_data["show"], self.query.cleaned_data["q"]
        found = queues.find_tickets(self._person(), show or queues.WAITING, words)
        return found.prefetch_related("requirements")

    @extend_schema(request=DecisionSerializer)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, **path: str) -> Response:
        """Approve a call. It runs once enough people have."""
        return self._decide(UUID(path["id"]), approve=True)

    @extend_schema(request=DecisionSerializer)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, **path: str) -> Response:
        """Reject a call."""
        return self._decide(UUID(path["id"]), approve=False)

    def _decide(self, ticket_id: UUID, *, approve: bool) -> Response:
        terms, actor = self.validated(DecisionSerializer), cast(PersonActor, self.actor)
        # A refusal names the ticket's groups. On the host, every ticket can be listed anyway.
        known = Ticket.objects.all() if self.is_local else self.get_queryset()
        if not known.filter(pk=ticket_id).exists():
            raise NotFound(f"There is no ticket {ticket_id}, or it is not yours to see.")
        with as_conflict():
            return self.reply(
                decide(self.config(), ticket_id, approve=approve, **terms, actor=actor)
            )

    def _person(self) -> PersonActor:
        """What waits for a person is listed whether or not their token may decide it."""
        return cast(PersonActor, self.actor.with_all_scopes())
