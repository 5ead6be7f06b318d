"""Reading a ticket's context: the result of the read that its capability names in `context`.

It is read each time that a person asks, is never stored, and never goes to the agent.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from asgiref.sync import async_to_sync
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from approvals.actions import may_see_unmasked
from approvals.models import Ticket, TicketState
from audit.writer import record_event
from gateway.calls import named_reads, read_paths, store, waiting
from gateway.checks import labels
from gateway.invocation import CONTEXT, CheckResult
from gateway.models import Call
from gateway.outcomes import Code, Error
from gateway.snapshot import Snapshot
from registry.specs import Context
from runtime import jsontext, large_json
from runtime.actors import Forbidden
from runtime.errors import BackendUnavailable, ConfigError
from runtime.offload import LimitExceeded

MAX_BYTES = 100_000


@dataclass(frozen=True)
class Reading:
    time: datetime
    data: Any
    # The schema of `data`, which is empty if there is none.
    schema: dict[str, Any]


def read(config: Snapshot, ticket: Ticket, *, actor: PersonActor, by_user: bool = False) -> Reading:
    """Raises `ConfigError` with the reason why it could not be read.

    With `by_user`, it is for the person who confirms their own call.
    """
    if not (actor.may_on("confirm", ticket) if by_user else may_see_unmasked(ticket, actor)):
        raise Forbidden(_("Only someone who may decide this ticket sees its context."))
    tool = config.catalogue.tools.get(ticket.capability)
    if not (tool and (context := tool.spec.context) and ticket.state == TicketState.OPEN):
        raise ConfigError(_("This ticket is closed, or its capability names no context."))
    record_event(actor, "ticket.read_context", str(ticket.pk), capability=context.capability)
    try:
        with translation.override(None):  # The read is logged, so its errors are in English.
            data = async_to_sync(_read)(config, Call.objects.get(pk=ticket.pk), context, by_user)
    except BackendUnavailable:
        raise ConfigError(_("The gateway cannot reach one of its own services.")) from None
    if len(jsontext.dumps(data)) > MAX_BYTES:
        raise ConfigError(_("The result is too large. An operator can choose a part with 'show'."))
    source = None if context.show else config.catalogue.find(context.capability)
    return Reading(timezone.now(), data, (source and source.spec.output_schema) or {})


async def _read(config: Snapshot, stored: Call, context: Context, by_user: bool) -> Any:
    if (caller := await waiting.current_caller(config, stored)) is None:
        raise _no_longer_valid()
    session_labels = await labels.of_caller(config, caller, stored.session_id)
    call = store.resume(config, caller, stored, session_labels)
    if waiting.refusal_of(call, stored):
        raise _no_longer_valid()
    if (arguments := read_paths.pick_arguments(context.arguments, args=call.arguments)) is None:
        raise ConfigError(_("The call lacks an argument that the read needs."))
    # The person chose the arguments, so they could otherwise read what the rules keep from them.
    if by_user and not _is_unrestricted(
        named_reads.prepare(call, stored.interface, context.capability, arguments).checks
    ):
        raise ConfigError(_("The rules do not let your client see all of this read's result."))
    outcome = await named_reads.read(call, CONTEXT, context.capability, arguments)
    if outcome.error:
        raise ConfigError(_reason(outcome.error))
    try:
        return await large_json.transform(
            stored.agent_id, read_paths.shown, outcome.data, context.show
        )
    except LimitExceeded:
        return outcome.data  # It is refused for its size.


def _no_longer_valid() -> ConfigError:
    return ConfigError(_("The call would no longer be sent, so nothing is read for it."))


def _is_unrestricted(checks: CheckResult) -> bool:
    specs = (rule.spec for rule in checks.controls)
    hides = any(spec.redact or spec.redact_fields or spec.hook for spec in specs)
    return not (checks.failure or checks.requirements or hides)


def _reason(error: Error) -> str:
    """An error's own message is written for a model, and is always in English."""
    if status := error.details.get("upstream_status"):
        return _("The service answered with status %s.") % str(status)
    match error.code:
        case Code.NOT_FOUND:
            return _("The read does not exist, is switched off, or is not a read.")
        case Code.VALIDATION_ERROR | Code.UNSAFE_ARGUMENT:
            return _("The read does not accept these arguments.")
        case Code.CONNECT_REQUIRED:
            return _("The read needs an account that the caller has not connected.")
    return _("The read failed with the error %s.") % error.code
