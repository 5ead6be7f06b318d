"""Search with models that run on this machine, in the model process."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from bench.installation import free_port
from bench.processes import resident_mb
from bench.search.model_process import model_pids
from search.models import model_problem
from tests.harness.polling import eventually
from tests.harness.requirements import require
from tests.harness.world import World
from tests.search.test_embeddings import using
from tests.search.test_search import found

pytestmark = pytest.mark.slow

ENGLISH, MULTILINGUAL = "Xenova/all-MiniLM-L6-v2", "ibm-granite/granite-embedding-107m-multilingual"
FILES = {
    ENGLISH: "tokenizer.json onnx/model_quantized.onnx",
    MULTILINGUAL: "config.json 1_Pooling/config.json sentencepiece.bpe.model model.safetensors",
}
LOAD_S = 60
NO_DOWNLOADS = {"REACH_EGRESS_ALLOW": "127.0.0.1"}


def cached_folder(model):
    paths = [try_to_load_from_cache(model, file) for file in FILES[model].split()]
    is_cached = all(isinstance(path, str) for path in paths)
    require(is_cached, f"an embedding model (`hf download {model} {FILES[model]}`)")
    return Path(paths[0]).parent


def shop(side, upstream):
    world = World(side, upstream)
    world.read("forecast", description="The weather in a city.")
    world.read("refund", description="Pay a customer back.")
    world.read("stock", description="查询仓库库存")
    world.read("train", description="预订火车票")
    wait_for_the_model(world)
    return world


def wait_for_the_model(world):
    eventually(lambda: found(world, "will it rain tomorrow?")[:1] == ["forecast"], LOAD_S)


class TestTheDefaultModels:
    @pytest.fixture(scope="class")
    @staticmethod
    def side(gateway):
        for model in FILES:
            cached_folder(model)
        with using(gateway, "") as side:
            yield side

    @pytest.fixture
    def world(self, side, upstream):
        return shop(side, upstream)

    @pytest.mark.parametrize(
        ("query", "first"),
        [("明天会下雨吗", "forecast"), ("把钱退给顾客", "refund"), ("book a rail ticket", "train")],
    )
    def test_they_match_across_languages(self, world, query, first):
        eventually(lambda: found(world, query)[:1] == [first])

    def test_a_weak_match_is_left_out(self, world):
        assert "refund" not in found(world, "明天会下雨吗")

    def test_what_is_hidden_has_no_bearing_on_the_results(self, world):
        queries = ["the weather for a customer", "把钱退给顾客"]
        eventually(lambda: found(world, "book a rail ticket")[:1] == ["train"])
        before = [found(world, query) for query in queries]
        world.rule("_hidden", role=["insider"], allow=[f"{world.name}.hidden*"])
        world.rule("_deny", deny=[f"{world.name}.hidden*"])
        for number in range(4):
            world.read(f"hidden{number}", description="The weather at sea.")
        insider = world.other_key(roles=["insider"])

        eventually(lambda: len(found(world, "ocean storms", key=insider)) == 4)

        assert [found(world, query) for query in queries] == before

    def test_all_processes_share_one_small_model_process(self, side, world, upstream):
        with side.another_web(free_port()) as other:
            shop(other, upstream)
            parents = side.web.pid, side.worker.pid, other.web.pid

            eventually(lambda: len(model_pids(*parents)) == 1)

            assert sum(map(resident_mb, model_pids(*parents))) < 300

    def test_keywords_serve_until_a_model_process_that_ended_is_replaced(self, side, world):
        for pid in model_pids(side.web.pid, side.worker.pid):
            os.kill(pid, signal.SIGKILL)

        assert found(world, "weather") == ["forecast"]

        wait_for_the_model(world)


def test_an_english_model_in_a_folder_leaves_chinese_to_keywords(gateway, upstream, tmp_path):
    folder = shutil.copytree(cached_folder(ENGLISH), tmp_path / "a,b")
    with using(gateway, str(folder)) as side:
        assert found(shop(side, upstream), "还有多少库存") == ["stock"]
        started = model_pids(side.web.pid, side.worker.pid)

    assert started
    eventually(lambda: not model_pids(*started))


def test_the_default_models_work_from_folders(gateway, upstream):
    with using(gateway, ",".join(str(cached_folder(m)) for m in FILES), **NO_DOWNLOADS) as side:
        world = shop(side, upstream)

        eventually(lambda: found(world, "把钱退给顾客")[:1] == ["refund"])


def test_a_model_that_cannot_be_loaded_is_left_out(gateway, upstream):
    cached_folder(ENGLISH)
    with using(gateway, f"{ENGLISH},absent/model", **NO_DOWNLOADS) as side:
        shop(side, upstream)

        assert "without the model absent/model: Nothing is downloaded" in side.log()


def test_nothing_is_downloaded_under_an_egress_list(gateway, upstream, settings):
    settings.REACH_SEARCH_MODEL = "absent/model"
    with using(gateway, "absent/model", HF_ENDPOINT=upstream.url, **NO_DOWNLOADS) as side:
        world = World(side, upstream)
        world.read("a", description="The forecast")

        assert found(world, "forecast") == ["a"]

        eventually(lambda: "Nothing is downloaded" in model_problem(), LOAD_S)
        assert found(world, "forecast") == ["a"]
    assert not upstream.requests
