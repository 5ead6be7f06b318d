"""The pages on which a person settles a write whose outcome is unknown."""

from typing import Any

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from audit.echo_masking import mask_echoed_values
from audit.masking import mask_text
from audit.models import CallRecord
from console.call_details import upstream_request
from console.pages.base import ConsoleAdmin, actor_of, current_config
from gateway.calls.actions import resolve
from gateway.calls.confirmation import result_in
from gateway.models import Call, State
from gateway.outcomes import start_of
from gateway.queues import unknown_calls


class UnknownOutcomeAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")
    change_list_template = "console/unknown_list.html"
    list_per_page = 20
    search_fields = ["capability", "agent_name", "user", "id"]

    def may_post(self, request: HttpRequest, obj: Any) -> bool:
        return actor_of(request).may_on("resolve", obj)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return unknown_calls(actor_of(request))

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        # Settled calls are found too, so that a second person learns that it is settled.
        try:
            return actor_of(request).restrict(Call.objects.filter(pk=object_id)).first()
        except ValidationError:
            return None

    def waiting(self, request: HttpRequest) -> int:
        return self.get_queryset(request).count()

    def object_page(self, request: HttpRequest, obj: Call) -> HttpResponse:
        if request.method != "POST":
            return self.page(request, "unknown", obj, call=obj, **_details(request, obj))
        if (outcome := request.POST.get("outcome")) not in ("succeeded", "failed"):
            raise BadRequest("The outcome is 'succeeded' or 'failed'.")
        succeeded = outcome == "succeeded"
        resolve(obj.pk, succeeded=succeeded, actor=actor_of(request))
        done = _("Recorded that %s took effect.") if succeeded else _("Recorded that %s did not.")
        # On the list, a second click would land on another call.
        return self.done(request, done % obj, obj)


def _details(request: HttpRequest, call: Call) -> dict[str, Any]:
    record = CallRecord(**call.record | {"timestamp": call.created_at})
    details = {
        "record": record,
        "upstream_request": upstream_request(record),
        "may_read_log": actor_of(request).may_some("view", CallRecord),
    }
    if call.state != State.UNKNOWN:
        return details
    outcome = call.outcome()
    tool = current_config().catalogue.tools.get(call.capability)
    # The log's summary has the body of an error, and otherwise the gateway's own message.
    message, body = record.output_summary, ""
    if outcome.error and "body" in outcome.error.details:
        message = _without_arguments(call, mask_text(outcome.message or ""))
        body = record.output_summary
    elif tool and (result := result_in(outcome)) is not None:
        body = _without_arguments(call, tool.masker.summary(start_of(result)))
    if record.upstream_status:
        body = body.removeprefix(f"{record.upstream_status} ")
    return details | {"message": message, "body": body}


def _without_arguments(call: Call, text: str) -> str:
    return mask_echoed_values(text, call.arguments(), call.record["input_args"])
