"""Whatever a manifest holds, it applies whole and survives an export, or it changes nothing."""

import json
from contextlib import contextmanager

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.models import Event
from manifests.apply import ManifestRun
from manifests.layout import KINDS, export
from runtime import yamltext
from runtime.actors import SystemActor
from runtime.errors import ConfigError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gateway")]

LOOKALIKES = ["", "no", "012", "1e3", "~", "<<", "*", "a: b", " a\n", "2026-01-31", "库存😀", "\0"]
TEXT = st.sampled_from(LOOKALIKES) | st.text(max_size=8)
VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
FACTS = st.dictionaries(st.sampled_from(["a", "no", "<<", "012"]), VALUE, max_size=2)
COUNT = st.integers(1, 10_000)
RATE = st.fixed_dictionaries({"capacity": COUNT, "refill_per_second": st.floats(0.001, 1e6)})


def entries(required, **optional):
    always = {key: st.just(value) for key, value in required.items()}
    entry = st.fixed_dictionaries(always, optional={"description": TEXT, **optional})
    return st.lists(entry, min_size=1, max_size=1)


PLAUSIBLE = st.fixed_dictionaries(
    {
        "connectors": entries(
            {"name": "drawn", "base_url": "http://127.0.0.1:9"},
            auth=st.just({"type": "bearer", "secret": "drawn"}),
            max_concurrency=COUNT,
            rate_limit=RATE,
        ),
        "capabilities": entries(
            {
                "name": "Drawn.getThing",
                "connector": "drawn",
                "endpoint": "/things/{id}",
                "parameters": [{"name": "id", "type": "string", "required": True}],
            },
            method=st.sampled_from(["GET", "POST", "DELETE"]),
            enabled=st.booleans(),
            fixed=FACTS,
            aliases=st.just({"id": "item_no"}),
            approval=st.just({"when": "args.id == 'x'", "groups": "finance", "quorum": 2}),
            timeout_ms=COUNT,
            cost=st.floats(0, 1e6),
        ),
        "agents": entries(
            {"name": "drawn", "roles": ["drawn"]},
            profile=FACTS,
            resource_hint=st.just({"site": ["WH-01", 2]}),
            rate_limit=RATE,
        ),
        "acl": st.fixed_dictionaries(
            {"rules": entries({"name": "drawn", "role": "drawn", "allow": ["Drawn.*"]})},
            optional={"default_policy": st.sampled_from(["allow", "deny"])},
        ),
    },
    optional={
        "name": st.just("drawn"),
        "routes": st.just([{"pattern": "routed.*", "target": "drawn"}]),
    },
)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@st.composite
def manifests(draw):
    """A plausible one, in which a few values may be replaced by anything at all, or left out."""
    manifest = json.loads(json.dumps(draw(PLAUSIBLE)))
    for _ in range(draw(st.sampled_from([0, 1, 1, 2]))):
        spots = list(places(manifest))
        parent, key = spots[draw(st.integers(0, len(spots) - 1))]
        parent[key] = draw(VALUE)
        if draw(st.integers(0, 5)) == 5:
            del parent[key]
    return draw(st.sampled_from([yamltext.dumps, lambda m: json.dumps(m).encode()]))(manifest)


@contextmanager
def empty_configuration():
    """Until the end of the block, so that an export holds nothing of other tests."""
    with transaction.atomic():
        for model in reversed(KINDS):
            model.objects.all().delete()
        yield
        transaction.set_rollback(True)


def test_a_manifest_applies_and_round_trips_or_changes_nothing(tmp_path):
    path, endings = tmp_path / "drawn.yaml", set()

    def apply(text):
        path.write_bytes(text)
        return ManifestRun([path], SystemActor("drawn")).apply(keep=lambda plan: True)

    @settings(
        derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
    )
    @given(manifests())
    def holds(text):
        with transaction.atomic():
            try:
                apply(text)
            except ConfigError:
                endings.add("refused")
                assert export() == nothing
                assert not Event.objects.filter(actor="drawn").exists()
            else:
                endings.add("applied")
                exported = export()
                assert not apply(text).changes_anything
                assert not apply(exported).changes_anything
                with empty_configuration():
                    apply(exported)
                    assert export() == exported
            transaction.set_rollback(True)

    with empty_configuration():
        nothing = export()
        holds()
    assert endings == {"applied", "refused"}
