"""`apply/`, `export/` and `check/`, which do what the commands of those names do."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import Scope
from api.operator import child
from api.operator.base import OperatorView, StrictSerializer
from api.operator.errors import ErrorReplySerializer, error_reply
from api.operator.simulation import LeakReportSerializer, ReplaySerializer
from audit.models import CallRecord
from gateway import snapshot
from gateway.simulation import leaks
from gateway.simulation.history import Period
from gateway.simulation.replay import replay
from gateway.simulation.rights import require_overview
from manifests import layout
from manifests.apply import ManifestRun
from manifests.error_report import ManifestErrors
from manifests.plan import SIGNS, Plan
from manifests.source import ManifestFile
from registry.models import Capability, Connector
from runtime import jsontext
from runtime.actors import Actor
from runtime.errors import ConfigError

MAX_FILES = 1000
YAML = "application/yaml"
# Below these sizes, the work takes less time than starting a child process does.
MANY_CHARACTERS = 100_000
MANY_CAPABILITIES = 500

_Work = Callable[[dict[str, Any], Actor], Response]


class VerbatimField(serializers.CharField):
    """Any text, unchanged. The manifest's reader says what is wrong with it, and on which line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=True, trim_whitespace=False, **options)
        self.validators = []


class ManifestFileSerializer(StrictSerializer):
    name = serializers.CharField(max_length=4096, help_text="What errors call it.")
    text = VerbatimField(help_text="YAML or JSON.")


class CheckSerializer(StrictSerializer):
    files = serializers.ListField(
        child=ManifestFileSerializer(), max_length=MAX_FILES, default=list
    )
    vars = serializers.DictField(
        child=VerbatimField(), default=dict, help_text="The value of each ${NAME}."
    )


class ApplySerializer(CheckSerializer):
    files = serializers.ListField(
        child=ManifestFileSerializer(), min_length=1, max_length=MAX_FILES
    )
    dry_run = serializers.BooleanField(default=False, help_text="Needs only the scope 'read'.")
    yes = serializers.BooleanField(default=False, help_text="Agree to remove and overwrite.")
    plan_id = serializers.CharField(
        default=None, allow_null=True, help_text="Agree to this plan, and to no other."
    )
    replay = serializers.DateTimeField(
        default=None, allow_null=True, help_text="In a dry run, replay the calls since then."
    )


class StepSerializer(serializers.Serializer[Any]):
    verb = serializers.ChoiceField(list(SIGNS))
    subject = serializers.CharField()
    notes = serializers.ListField(child=serializers.CharField())
    needs_consent = serializers.BooleanField()


class PlanSerializer(serializers.Serializer[Any]):
    plan = serializers.ListField(child=serializers.CharField(), help_text="As `reach` prints it.")
    plan_id = serializers.CharField()
    steps = StepSerializer(many=True, help_text="Empty if nothing differs.")
    warnings = serializers.ListField(child=serializers.CharField())
    needs_consent = serializers.BooleanField()
    applied = serializers.BooleanField()
    replay = ReplaySerializer(allow_null=True)


class UnappliedPlanSerializer(PlanSerializer, ErrorReplySerializer):
    pass


class LineErrorSerializer(serializers.Serializer[Any]):
    file = serializers.CharField()
    line = serializers.IntegerField(help_text="0 if it is about no one line.")
    message = serializers.CharField()


class ManifestErrorsSerializer(ErrorReplySerializer):
    errors: Any = LineErrorSerializer(many=True, required=False)


class HeavyView(OperatorView):
    """A view whose work grows with a manifest, or with the whole configuration."""

    def max_body_bytes(self) -> int:
        # JSON's escapes and Base64 make a file longer.
        return 2 * settings.REACH_MAX_MANIFEST_BYTES * (MAX_FILES if self.is_local else 1)

    def respond(self, work: Callable[[], Response], *, is_large: bool = False) -> Response:
        if self.is_local:
            return work()
        is_large = is_large or Capability.objects.count() > MANY_CAPABILITIES
        return child.respond(work) if is_large else work()

    def respond_to_files(self, work: _Work, asked: dict[str, Any]) -> Response:
        size = sum(len(file["text"]) for file in asked["files"])
        is_large = size > MANY_CHARACTERS or bool(asked.get("replay"))
        return self.respond(partial(_with_lines, work, asked, self.actor), is_large=is_large)


class Apply(HeavyView):
    def check_permissions(self, request: Request) -> None:
        """The scope depends on the body."""

    @extend_schema(
        summary="Apply manifests, all at once or not at all",
        request=ApplySerializer,
        responses={
            200: PlanSerializer,
            400: ManifestErrorsSerializer,
            403: ManifestErrorsSerializer,
            409: UnappliedPlanSerializer,
        },
    )
    def post(self, request: Request) -> Response:
        asked = self.validated(ApplySerializer)
        self.actor.require_scope(Scope.READ if asked["dry_run"] else Scope.WRITE)
        if asked["replay"]:
            if not asked["dry_run"]:
                raise ConfigError("A replay only previews a change. Add 'dry_run'.", ("replay",))
            require_overview(self.actor, CallRecord)
        return self.respond_to_files(_apply, asked)


class Export(HeavyView):
    @extend_schema(
        summary="Give the configuration as one manifest",
        responses={(200, YAML): OpenApiTypes.OBJECT},
    )
    def get(self, request: Request) -> HttpResponse:
        response = self.respond(partial(_export, self.actor))
        return HttpResponse(response.data, YAML) if response.status_code == 200 else response


class Check(HeavyView):
    scope = Scope.READ

    @extend_schema(
        summary="List the agents that can leak private data, as if these files were applied",
        request=CheckSerializer,
        responses={200: LeakReportSerializer, 400: ManifestErrorsSerializer},
    )
    def post(self, request: Request) -> Response:
        require_overview(self.actor, Connector)
        return self.respond_to_files(_check, self.validated(CheckSerializer))


def _with_lines(work: _Work, asked: dict[str, Any], actor: Actor) -> Response:
    try:
        return work(asked, actor)
    except ManifestErrors as error:
        problems = [problem._asdict() for problem in error.problems]
        return error_reply(403 if error.is_forbidden else 400, error, errors=problems)


def _read(asked: dict[str, Any], actor: Actor) -> ManifestRun:
    files = [ManifestFile(Path(file["name"]), file["text"].encode()) for file in asked["files"]]
    return ManifestRun(files, actor, asked["vars"])


def _apply(asked: dict[str, Any], actor: Actor) -> Response:
    def refusal(plan: Plan) -> str | None:
        if asked["plan_id"] not in (None, _plan_id(plan, asked)):
            return "Nothing was changed: the configuration changed meanwhile. Run it again."
        if plan.needs_consent and not (asked["yes"] or asked["plan_id"]):
            return "Nothing was changed: this plan removes or overwrites. Send 'yes' to agree."
        return None

    is_dry, replayed = asked["dry_run"], None
    run = _read(asked, actor.with_all_scopes() if is_dry else actor)
    if asked["replay"]:
        plan, today, draft = run.draft()
        replayed = replay(today, draft, Period(asked["replay"], datetime.now(UTC)))
    else:
        plan = run.apply(keep=lambda plan: not (is_dry or refusal(plan)))
    refused = None if is_dry else refusal(plan)
    reply = {
        "plan": plan.lines(),
        "plan_id": _plan_id(plan, asked),
        "steps": [step for step in plan.steps if step.verb != "keep"],
        "warnings": plan.warnings,
        "needs_consent": plan.needs_consent,
        "applied": not (is_dry or refused),
        "replay": replayed,
    }
    body = PlanSerializer(reply).data
    return error_reply(409, ConfigError(refused), **body) if refused else Response(body)


def _plan_id(plan: Plan, asked: dict[str, Any]) -> str:
    """It changes with the files, the variables, and the version of each object that they list."""
    texts = [file["text"] for file in asked["files"]]
    steps = [(str(step), step.version) for step in plan.steps]
    return sha256(jsontext.sorted_dumps([texts, asked["vars"], steps])).hexdigest()


def _export(actor: Actor) -> Response:
    return Response(layout.export(actor))


def _check(asked: dict[str, Any], actor: Actor) -> Response:
    run = _read(asked, actor.with_all_scopes())
    config = run.draft()[-1] if asked["files"] else snapshot.load()
    return Response(LeakReportSerializer(leaks.check(config)).data)
