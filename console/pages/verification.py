"""The page on which an auditor checks both logs against their seals."""

from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_GET

from audit import seals, verification_runs
from audit.models import LOGS
from audit.verification import Fault
from console.forms.base import ConsoleForm
from console.navigation import url_of
from console.pages.base import ConsoleAdmin, actor_of, posted

MAX_FILE_BYTES = 2 * 1024 * 1024
_LOG_NAMES = {"calls": _("Call log"), "events": _("Event log")}


class VerificationForm(ConsoleForm):
    kept = forms.FileField(
        label=_("Seals kept earlier"),
        required=False,
        help_text=_("Optional. Only these can show that the newest seals were removed."),
    )

    def clean_kept(self) -> Any:
        if (kept := self.cleaned_data["kept"]) and kept.size > MAX_FILE_BYTES:
            raise forms.ValidationError(_("The file is larger than 2 MB. Give only its end."))
        return kept


class VerificationAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return all(actor_of(request).may("view", model) for model in LOGS.values())

    def get_urls(self) -> list[URLPattern]:
        return [self.url("seals/", "seals", require_GET(self.download)), *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        form = VerificationForm(posted(request), request.FILES or None)

        def start() -> HttpResponse:
            verification_runs.start(form.cleaned_data["kept"], actor=actor_of(request))
            return HttpResponseRedirect(request.path)

        context: dict[str, Any] = {"title": _("Seals")}
        if report := verification_runs.latest():
            context["report"] = report
            context["totals"] = {_LOG_NAMES[log]: one for log, one in report.totals.items()}
            context["faults"] = map(_described, report.faults)
        return self.form_page(request, form, start, template="verification", **context)

    def download(self, request: HttpRequest) -> HttpResponse:
        lines = b"".join(seals.export(latest=True, actor=actor_of(request)))
        name = f"seals-{timezone.now():%Y%m%dT%H%M%SZ}.jsonl"
        headers = {"Content-Disposition": content_disposition_header(True, name)}
        return HttpResponse(lines, content_type="application/x-ndjson", headers=headers)


def _described(fault: Fault) -> dict[str, Any]:
    return {
        "text": fault.sentence(str(_LOG_NAMES[fault.log])),
        # Only a row that is still in the log has a date and a page.
        "url": url_of(LOGS[fault.log], "change", fault.number) if fault.dated else "",
        "time": fault.dated or (fault.seal and fault.seal[1]),
    }
