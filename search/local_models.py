"""The local models that `REACH_SEARCH_MODEL` names, used together as one."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime.memory import release_freed_memory
from search import onnx_model, roberta_model
from search.model_files import ModelFiles
from search.vectors import Floats, unit

Model = onnx_model.OnnxModel | roberta_model.RobertaModel

log = logging.getLogger(__name__)


class LocalModels:
    def __init__(self, setting: str, may_download: bool) -> None:
        names = [setting] if Path(setting).is_dir() else map(str.strip, setting.split(","))
        self._wanted = [ModelFiles(name, may_download) for name in names]
        self._loaded: dict[str, Model] = {}
        self._problem = ""

    def load_missing(self) -> bool:
        """This is slow, and may download. It returns whether every model is now loaded."""
        loaded, problems = {}, {}
        for files in self._wanted:
            try:
                loaded[files.model] = self._loaded.get(files.model) or _load(files)
            except Exception as error:
                problems[files.model] = self._problem = str(error) or type(error).__name__
            release_freed_memory()
        if loaded:  # If none is, the callers of `embed` report it.
            for name, problem in problems.items():
                log.warning("Search goes on without the model %s: %s", name, problem)
        self._loaded = loaded
        return not problems

    def embed(self, texts: Sequence[str]) -> tuple[str, list[Floats]]:
        """The names of the models that are loaded, and a vector for each text."""
        if not (loaded := self._loaded):
            raise RuntimeError(self._problem)
        # One text at a time: in a quantised batch, each text's vector depends on the others.
        vectors = [_joined([model.embed(text) for model in loaded.values()]) for text in texts]
        return ",".join(loaded), vectors


def _load(files: ModelFiles) -> Model:
    if files.model == roberta_model.DEFAULT:
        weights = files.first_of(roberta_model.WEIGHTS)
    elif files.is_folder:
        weights = files.first_of(*onnx_model.WEIGHTS, roberta_model.WEIGHTS)
    else:
        weights = files.first_of(*onnx_model.WEIGHTS)
    kind = onnx_model.OnnxModel if weights.suffix == ".onnx" else roberta_model.RobertaModel
    return kind(files, weights)


def _joined(parts: list[Floats]) -> Floats:
    """One vector as long as the longest part. Its cosines are the mean of those of the parts."""
    return unit(np.concatenate(parts)) * np.float32(max(map(np.linalg.norm, parts)))
