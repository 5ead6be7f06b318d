"""Try it: a real call to a capability, and its outcome as it now stands."""

from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from audit.models import CallRecord
from console import preview
from console.forms.trials import TrialForm
from console.pages.base import ConsoleAdmin, actor_of, current_config, posted
from gateway import actions
from gateway.calls import store
from gateway.checks.arguments import without_fixed
from gateway.invocation import TRIAL_KEY_PREFIX
from gateway.models import Call
from gateway.outcomes import Outcome
from gateway.results import release
from gateway.snapshot import Snapshot
from registry.models import Capability
from runtime import jsontext

MAX_RESULT_CHARS = 100_000


def try_page(admin: ConsoleAdmin, request: HttpRequest, capability: Capability) -> HttpResponse:
    """A write or a waiting call is stored, so its result has an address that can be reloaded."""
    actor, spec, config = actor_of(request), capability.spec(), current_config()
    schema, agents = spec.input_schema, actions.trial_agents(config, capability, actor=actor)
    free = bool(schema.get("additionalProperties") or schema.get("patternProperties"))
    form = TrialForm(posted(request), agents, preview.parameters(spec), free=free)
    context = {
        "form": form,
        "spec": spec,
        "agents": agents,
        "verb": _("Send"),
        "may_change": admin.may_post(request, capability),
        "may_read_log": actor.may_some("view", CallRecord),
    }
    if form.is_valid():
        agent, attempt = form.cleaned_data["agent"], str(form.cleaned_data["attempt"])
        outcome = actions.try_capability(
            config, capability, form.arguments(), agent=agent, attempt=attempt, actor=actor
        )
        if outcome.metadata.replayed:
            said = _("This call was made before, so nothing was sent again. Here is its reply.")
            messages.info(request, said)
        if stored := _own_trial(request, capability, str(outcome.metadata.call_id)):
            return HttpResponseRedirect(f"{request.path}?call={stored.pk}")
        form.renew()
        context |= _result(outcome, form.arguments())
    elif not form.is_bound and "call" in request.GET:
        if not (stored := _own_trial(request, capability, request.GET["call"])):
            raise Http404
        arguments = without_fixed(stored.arguments(), config.catalogue.tools.get(capability.name))
        form.fill(stored.agent_name, arguments)
        context |= _result(_current_outcome(config, stored), arguments)
        context["is_live"] = stored.pending
    return admin.page(request, "try", capability, may_post=True, may_delete=False, **context)


def _own_trial(request: HttpRequest, capability: Capability, call_id: str) -> Call | None:
    key_id = TRIAL_KEY_PREFIX + actor_of(request).name
    own = Call.objects.filter(capability=capability.name, record__key_id=key_id)
    try:
        return own.filter(pk=call_id).first()
    except ValidationError:
        return None


def _current_outcome(config: Snapshot, stored: Call) -> Outcome:
    """What the agent would get, with its rules' redaction."""
    agent = store.enabled_agent(config, stored)
    caller = store.caller_of(agent, stored) if agent else None
    return async_to_sync(release.callback)(config, caller, stored)


def _result(outcome: Outcome, arguments: dict[str, Any]) -> dict[str, Any]:
    data = (outcome.error.details or None) if outcome.error else outcome.data
    if data is None and outcome.content:
        data = outcome.content
    too_long = len(jsontext.dumps(data)) > MAX_RESULT_CHARS
    return {"outcome": outcome, "arguments": arguments, "data": data, "too_long": too_long}
