"""The import wizard, and testing a connector."""

from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

import msgspec
from asgiref.sync import async_to_sync
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from connectors.base import BaseConnector, connector_class
from console.forms.importing import SourceForm
from console.forms.tools import addable_types
from console.navigation import url_of
from console.pages.base import actor_of, current_config, posted, show_warnings
from console.pages.config_objects import ConfigObjectAdmin
from gateway.actions import collect_warnings
from manifests.importing import flow, offers, operator_accounts
from manifests.importing.import_report import diff
from manifests.importing.operator_accounts import AccountNeeded
from manifests.importing.proposals import Item, Proposal
from registry.actions import config_transaction, save_entry
from registry.importers import sources
from registry.importers.models import Declined, Preview
from registry.models import Connector
from runtime.errors import ConfigError

PREVIEW_LIFE = timedelta(hours=6)


class ImportingAdmin(ConfigObjectAdmin):
    """The connector pages that contact an upstream: the import wizard and the Test button."""

    change_list_template = "console/connector_list.html"

    def get_urls(self) -> list[URLPattern]:
        return [
            self.url("import/", "import", self.source_page),
            self.url("<int:pk>/import/", "reimport", self.source_page),
            self.url("import/<int:pk>/", "preview", self.preview_page),
            self.url("import/<int:pk>/<int:number>/", "preview_entry", self.entry_page),
            self.url("<int:pk>/test/", "test", require_POST(self.test)),
            *super().get_urls(),
        ]

    def waiting(self, request: HttpRequest) -> int:
        return len(offers.pending_changes(self.get_queryset(request)))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context: dict[str, Any] = {
            "changed_upstream": offers.pending_changes(self.get_queryset(request)),
            "may_import": self._may_import(request, None),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def import_context(self, request: HttpRequest, connector: Connector) -> dict[str, Any]:
        has_test = connector_class(connector.type).probe is not BaseConnector.probe
        changed = offers.pending_changes(Connector.objects.filter(pk=connector.pk))
        return {
            "may_test": has_test and self.has_change_permission(request, connector),
            "may_import": self._may_import(request, connector),
            "changed_operations": changed.get(connector),
        }

    def test(self, request: HttpRequest, pk: int) -> HttpResponse:
        connector = get_object_or_404(self.get_queryset(request), pk=pk)
        if not self.has_change_permission(request, connector):
            raise PermissionDenied
        if (compiled := current_config().catalogue.connectors.get(pk)) is None:
            raise Http404
        try:
            sender, person = sources.sender_of(compiled), actor_of(request).user
            operator_accounts.contact(compiled.spec, sender, person, async_to_sync(sources.probe))
            messages.success(request, _("The upstream answers."))
        except AccountNeeded:
            return HttpResponseRedirect(connect_then(connector, "change"))
        except ConfigError as error:
            messages.error(request, str(error))
        return HttpResponseRedirect(url_of(Connector, "change", pk))

    def source_page(self, request: HttpRequest, pk: int | None = None) -> HttpResponse:
        connector = None if pk is None else get_object_or_404(self.get_queryset(request), pk=pk)
        if not self._may_import(request, connector):
            raise PermissionDenied
        kinds = [kind for kind, type_ in sources.KINDS.items() if type_ in addable_types()]
        if connector:
            kind, kinds = "openapi" if connector.type == "http" else connector.type, []
        elif (kind := request.GET.get("kind", "openapi")) not in kinds:
            raise Http404
        form = SourceForm(posted(request), request.FILES or None, kind=kind, new=not connector)
        title = _("Import into %s") % connector if connector else _("Import")
        context: dict[str, Any] = {"title": title, "kinds": kinds, "kind": kind}

        def preview() -> HttpResponse:
            try:
                proposal = flow.prepare(form.import_request(connector), actor=actor_of(request))
            except AccountNeeded as needed:
                target = connector or _add_with_account(request, needed.entry)
                if target is None:
                    return self.page(
                        request, "import_source", None, form=form, asks_account=True, **context
                    )
                return HttpResponseRedirect(connect_then(target, "reimport"))
            Preview.objects.filter(created_at__lt=timezone.now() - PREVIEW_LIFE).delete()
            stored = Preview.objects.create(
                person=actor_of(request).user, connector=connector, proposal=proposal
            )
            return HttpResponseRedirect(url_of(Connector, "preview", stored.pk))

        return self.form_page(request, form, preview, connector, "import_source", **context)

    def preview_page(self, request: HttpRequest, pk: int) -> HttpResponse:
        preview, proposal = self._preview(request, pk)
        if request.method == "POST":
            return self._accept(request, preview, proposal)
        patterns = request.GET.get("only", "").split()
        # In a later import, new operations start unticked: the operator may have left them out.
        chosen = proposal.choose(patterns, new=bool(patterns) or not proposal.is_reimport)
        ticked = {item.operation: item for item in chosen if item.verb != "same"}
        earlier = Declined.objects.filter(connector=preview.connector).first()
        declined = set(earlier.operations if earlier else ())
        rows = [
            _row(number, item, item.operation in ticked, item.operation in declined)
            for number, item in enumerate(proposal.items)
            if item.verb != "same"
        ]
        return self.page(
            request,
            "import_preview",
            preview.connector,
            title=_("Import into %s") % preview,
            preview=preview,
            proposal=proposal,
            skipped=proposal.skipped.items(),
            loosened=proposal.warnings_for(proposal.items),
            rows=sorted(rows, key=lambda row: (row["item"].verb == "new", row["declined"])),
            unchanged=len(proposal.items) - len(rows),
            only=" ".join(patterns),
            stopped_calls=flow.stopped_call_warnings(proposal, ticked.values(), preview.connector),
        )

    def entry_page(self, request: HttpRequest, pk: int, number: int) -> HttpResponse:
        preview, proposal = self._preview(request, pk)
        if number >= len(proposal.items):
            raise Http404
        item = proposal.items[number]
        return self.page(request, "import_entry", preview.connector, title=item.name, item=item)

    def _accept(self, request: HttpRequest, preview: Preview, proposal: Proposal) -> HttpResponse:
        ticked = set(request.POST.getlist("take"))
        chosen = [item for number, item in enumerate(proposal.items) if str(number) in ticked]
        with collect_warnings(actor_of(request)) as warnings:
            connector = flow.accept(proposal, chosen, preview.connector, actor=actor_of(request))
        show_warnings(request, warnings)
        preview.delete()
        return self.done(request, _("Capabilities imported: %d.") % len(chosen), connector)

    def _preview(self, request: HttpRequest, pk: int) -> tuple[Preview, Proposal]:
        preview = get_object_or_404(Preview, pk=pk, person=actor_of(request).user)
        if not self._may_import(request, preview.connector):
            raise PermissionDenied
        return preview, msgspec.convert(preview.proposal, Proposal)

    def _may_import(self, request: HttpRequest, connector: Connector | None) -> bool:
        importable = connector is None or sources.can_import(connector.type)
        return importable and flow.may_import(actor_of(request), connector)


def connect_then(connector: Connector, view: str) -> str:
    """The address of the Connect page, which then returns to one of the connector's pages."""
    back = urlencode({"next": url_of(Connector, view, connector.pk)})
    return f"{reverse('me:connect', args=[connector.name])}?{back}"


def _add_with_account(request: HttpRequest, entry: dict[str, Any]) -> Connector | None:
    """Add the connector, once the operator has chosen whose accounts its calls will use."""
    if (choice := request.POST.get("account")) not in ("own", "shared"):
        return None
    entry = entry | {"auth": entry["auth"] | {"shared": choice == "shared"}}
    with config_transaction():
        if Connector.objects.filter(name=entry["name"]).exists():
            raise ConfigError(_("This exists already. Import from its own page."), ("name",))
        return save_entry(Connector, entry, actor=actor_of(request), manifest=None).target


def _row(number: int, item: Item, ticked: bool, declined: bool) -> dict[str, Any]:
    before = item.before or {}
    keys = item.changed_keys if item.verb == "changed" else []
    return {
        "number": number,
        "item": item,
        "ticked": ticked,
        "declined": declined and item.verb == "new",
        "diffs": [(key, diff(before.get(key), item.after.get(key))) for key in keys],
        "overruled": [(key, diff(before.get(key), new)) for key, new in item.overruled.items()],
    }
