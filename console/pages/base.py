"""The base class of every page.

Django admin supplies the lists and the deletion pages. Its forms would save rows directly, so a
subclass supplies `add_page` and `object_page`, which call actions. Actions check rights; a page
asks the actor only to decide what to show.
"""

from collections.abc import Callable
from typing import Any, ClassVar, cast

from asgiref.sync import async_to_sync
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.decorators import method_decorator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, override
from django.views.decorators.debug import sensitive_post_parameters
from unfold.admin import ModelAdmin

from accounts.actors import PersonActor
from console import deletions
from console.forms.base import ConsoleForm
from console.navigation import url_of
from gateway import snapshot
from registry.actions import config_transaction
from runtime.actors import Forbidden
from runtime.errors import ConfigError


def actor_of(request: HttpRequest) -> PersonActor:
    return PersonActor(cast(User, request.user))


def show_warnings(request: HttpRequest, warnings: list[str]) -> None:
    for warning in warnings:
        messages.warning(request, warning)


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def current_config() -> snapshot.Snapshot:
    """Use the snapshot that serves this process's calls, since it is already compiled."""
    return async_to_sync(snapshot.current)()


class ConsoleAdmin(ModelAdmin):
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    delete_confirmation_template = delete_selected_confirmation_template = "console/delete.html"
    # Which of "add", "change" and "delete" this page offers to nobody, not even superusers.
    disabled_verbs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        # Names are made translatable here, so that models need not import translations.
        with override(None):
            for named, attribute in self.names():
                setattr(named, attribute, gettext_lazy(str(getattr(named, attribute))))

    def names(self) -> list[tuple[Any, str]]:
        """The attributes that hold the display names of the model and of its listed columns."""
        listed = [*self.list_display, *self.list_filter]
        columns = [(field, "verbose_name") for field in self.opts.fields if field.name in listed]
        return [(self.opts, "verbose_name"), (self.opts, "verbose_name_plural"), *columns]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        raise NotImplementedError

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        raise NotImplementedError

    def waiting(self, request: HttpRequest) -> int:
        """The number shown beside this page in the sidebar."""
        return 0

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return actor_of(request).restrict(super().get_queryset(request))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "view", None)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self._may(request, "add", None)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "change", obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self._may(request, "delete", obj)

    def _may(self, request: HttpRequest, verb: str, obj: Any) -> bool:
        if verb in self.disabled_verbs:
            return False
        actor = actor_of(request)
        return actor.may_some(verb, self.model) if obj is None else actor.may_on(verb, obj)

    def may_post(self, request: HttpRequest, obj: Any) -> bool:
        return self.has_change_permission(request, obj)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows a filter on any column, which would expose digests and password hashes.
        offered = {getattr(one, "parameter_name", one) for one in self.list_filter}
        return lookup.removesuffix("__exact").removesuffix("__id") in offered

    @method_decorator(sensitive_post_parameters())
    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> Any:
        if object_id is None:
            if not self.has_add_permission(request):
                raise PermissionDenied
            return self.add_page(request)
        obj = self.get_object_or_404(request, object_id)
        if request.method == "POST" and not self.may_post(request, obj):
            raise PermissionDenied
        return self.object_page(request, obj)

    def get_object_or_404(self, request: HttpRequest, object_id: str) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (obj := self.get_object(request, object_id)) is None:
            raise Http404
        return obj

    def url(self, pattern: str, name: str, view: Any, **arguments: Any) -> URLPattern:
        """The URL of another page, which `url_of(model, name)` finds."""
        known_as = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        guarded: Callable[..., HttpResponse] = self.admin_site.admin_view(view)
        return path(pattern, guarded, arguments, name=known_as)

    def object_url(self, name: str, view: Callable[[HttpRequest, Any], HttpResponse]) -> URLPattern:
        """The URL of another page about one object, open to those who may view the object."""

        @sensitive_post_parameters()
        def object_view(request: HttpRequest, object_id: str) -> HttpResponse:
            return view(request, self.get_object_or_404(request, object_id))

        return self.url(f"<str:object_id>/{name}/", name, object_view)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Sentences for the page that confirms a deletion, in place of Django's lists of rows."""
        targets, actor = list(objs), actor_of(request)
        if not targets:
            raise Http404
        actor.require_on("delete", *targets)
        obstacles = deletions.obstacles(targets, actor)
        return deletions.consequences(targets, actor), {}, set(), obstacles

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        with config_transaction():
            for obj in queryset:
                self.delete_model(request, obj)

    def page(self, request: HttpRequest, template: str, obj: Any, **context: Any) -> HttpResponse:
        title = str(obj) if obj else _("Add %s") % self.opts.verbose_name
        shared = {
            "opts": self.opts,
            "original": obj,
            "title": title,
            "list_url": url_of(self.model),
            "may_post": obj is None or self.may_post(request, obj),
            "may_delete": obj is not None and self.has_delete_permission(request, obj),
        }
        everything = {**self.admin_site.each_context(request), **shared, **context}
        return TemplateResponse(request, f"console/{template}.html", everything)

    def form_page(
        self,
        request: HttpRequest,
        form: ConsoleForm,
        save: Callable[[], HttpResponse],
        obj: Any = None,
        template: str = "form",
        **context: Any,
    ) -> HttpResponse:
        status = 200
        if form.is_valid():
            try:
                return save()
            except ConfigError as error:
                form.add_config_error(error)
                status = 403 if isinstance(error, Forbidden) else status
        response = self.page(request, template, obj, form=form, **context)
        response.status_code = status
        return response

    def done(self, request: HttpRequest, message: str, obj: Any = None) -> HttpResponse:
        """Report a success, on the object's page or else on the list."""
        messages.success(request, message)
        target = url_of(self.model, "change", obj.pk) if obj else url_of(self.model)
        return HttpResponseRedirect(target)
