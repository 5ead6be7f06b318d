"""An embedding model that is published in ONNX form."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from search.model_files import ModelFiles
from search.tokenization import CHINESE
from search.vectors import Floats, unit

# The quantised model is a quarter of the size and three times as fast, and finds as much.
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
MAX_TOKENS = 128

_TRUNCATION = Truncation(max_length=MAX_TOKENS)
_CHINESE_SAMPLE = "查询订单"
_CHINESE = re.compile(f"[{CHINESE}\u3000-\u303f\uff00-\uffef]")
_LETTERS_IN_A_CHARACTER = 3


class OnnxModel:
    def __init__(self, files: ModelFiles, weights: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(files.first_of("tokenizer.json"))).compile()
        self._session = open_session(str(weights))
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        echo = self._tokenizer.decode(self._ids(_CHINESE_SAMPLE))
        self._reads_chinese = "".join(echo.split()) == _CHINESE_SAMPLE

    def embed(self, text: str) -> Floats:
        """A model that cannot read Chinese gets only the other characters.

        Its vector is then scaled to their share of the text, so that it counts for less.
        """
        readable, unread = (text, 0) if self._reads_chinese else _CHINESE.subn("", text)
        letters = sum(map(str.isalpha, readable))
        ids = np.array([self._ids(readable)], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        inputs = {name: given.get(name, np.zeros_like(ids)) for name in self._inputs}
        tokens = self._session.run(None, inputs)[0][0]
        share = letters / max(1, letters + _LETTERS_IN_A_CHARACTER * unread)
        return unit(np.atleast_2d(tokens).mean(axis=0)) * np.float32(share)

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, padding=None, truncation=_TRUNCATION).ids


def open_session(model: str | bytes) -> onnxruntime.InferenceSession:
    """`model` is a file's path, or its content."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The arena would keep the memory of the busiest moment until the process ends.
    options.enable_cpu_mem_arena = False
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
