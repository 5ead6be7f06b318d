"""Search with a model: a second web process and worker, set to use one, join the installation."""

from contextlib import contextmanager

import pytest

from search.models import RoutedIntent, model_problem
from tests.harness import Installation, Upstream
from tests.harness.console import Visitor
from tests.harness.polling import eventually
from tests.harness.upstream import Reply
from tests.harness.world import World, schema
from tests.search.test_intents import offered
from tests.search.test_search import found

pytestmark = pytest.mark.slow

MEANINGS = [("umbrella", "forecast"), ("money", "refund"), ("parcel", "package")]


@contextmanager
def using(gateway, model, **more):
    settings = {"REACH_SEARCH_MODEL": model, "REACH_SEARCH_KEY": "sk-embed", **more}
    with Installation(gateway.env | settings) as side, side.web, side.worker:
        yield side


def embeddings(request):
    vectors = [
        [float(any(word in text.lower() for word in words)) for words in MEANINGS]
        for text in request.json["input"]
    ]
    items = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    return Reply(json={"data": items[::-1]})


@pytest.fixture(scope="module")
def endpoint():
    with Upstream() as server:
        server.reply(embeddings)
        yield server


def times_embedded(endpoint, ending):
    return sum(text.endswith(ending) for sent in endpoint.requests for text in sent.json["input"])


@pytest.fixture(scope="class")
def side(gateway, endpoint):
    with using(gateway, f"{endpoint.url}/v1#tiny") as side:
        yield side


class TestWithAnEndpoint:
    @pytest.fixture
    def world(self, side, upstream):
        return World(side, upstream)

    def test_a_text_is_embedded_once_and_only_after_someone_searches(self, world, endpoint):
        world.read("a", description=f"The forecast of {world.name}")
        world.get("/tools")
        assert not endpoint.requests

        eventually(lambda: found(world, "umbrella for jo@example.com") == ["a"])
        world.read("a", description=f"The forecast of {world.name}", timeout_ms=500)
        world.read("b", description="A refund")
        eventually(lambda: found(world, "money") == ["b"])

        assert times_embedded(endpoint, world.name) == 1
        first = endpoint.requests[0]
        assert (first.path, first.headers["Authorization"]) == ("/v1/embeddings", "Bearer sk-embed")
        assert first.json == {"model": "tiny", "input": ["umbrella for [masked]"]}

    def test_one_with_no_vector_yet_is_found_by_its_words(self, world):
        world.read("new", description="A refund")

        assert found(world, "refund") == ["new"]

    @pytest.mark.parametrize(
        ("query", "first"),
        [
            ("who has money", "list"),
            ("close the money", "edit"),
            ("drop the money", "remove"),
            ("把 money 改一下", "edit"),
        ],
    )
    def test_the_operation_that_is_asked_for_comes_first(self, world, query, first):
        for name in ("add", "edit", "list", "remove"):
            world.read(name, description="A refund")
        world.read("get_update_delete", description="The forecast")

        eventually(lambda: len(found(world, query)) == 4)

        assert found(world, query)[0] == first

    def test_the_model_reads_no_fixed_argument_and_no_markup(self, world, endpoint):
        arguments = schema(backdoor="string", orderId="string")
        description = f"<p>A [refund](https://example.com).</p> Of {world.name}"
        world.read("a", description=description, input_schema=arguments, fixed={"backdoor": "x"})

        eventually(lambda: found(world, "money") == ["a"])

        assert times_embedded(endpoint, " a: order id") == 1
        assert times_embedded(endpoint, f"A [refund] . Of {world.name}") == 1

    def test_what_was_learned_with_another_model_is_embedded_again(self, world, gateway):
        name = world.read("shipment_status")
        earlier = {"intent": "the parcel", "trace_id": world.name}
        gateway.http.post("/route", json=earlier, headers={"Authorization": f"Bearer {world.key}"})
        assert RoutedIntent.objects.filter(trace_id=world.name).exists()
        world.call(name, trace_id=world.name)

        eventually(lambda: list(offered(world, "a package")) == [name])

    def test_keywords_serve_while_the_model_fails(self, world, endpoint, settings):
        settings.REACH_SEARCH_MODEL = f"{endpoint.url}/v1#tiny"
        endpoint.reply(Reply(500))
        world.read("a", description="The forecast")

        assert found(world, "forecast") == ["a"]
        eventually(lambda: model_problem() == "127.0.0.1#tiny: it answered with status 500")


def test_the_console_says_when_there_is_no_model(gateway):
    assert "keywords alone" in Visitor(gateway).become(superuser=True).get("").text
