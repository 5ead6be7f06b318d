"""A multilingual XLM-RoBERTa embedding model, run from its safetensors file without PyTorch.

Such a model knows 250,000 tokens. Their embeddings are nine tenths of its weights, so they stay on
disk. The `tokenizers` library needs 300 MB for that vocabulary, and SentencePiece needs 40 MB.
"""

import json
import math
import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from sentencepiece import SentencePieceProcessor

from search.model_files import ModelFiles
from search.onnx_model import MAX_TOKENS, open_session
from search.vectors import Floats, unit

WEIGHTS = "model.safetensors"
# The one model of the hub that is run in this way. For any other, its ONNX file is used.
DEFAULT = "ibm-granite/granite-embedding-107m-multilingual"

# The model's token ids are SentencePiece's plus one, except for these three.
_START, _END, _UNKNOWN = 0, 2, 3
_FIRST_POSITION = 2
# Such a model gives any two texts a cosine of about 0.5. The mean vector of these unrelated texts
# is subtracted from each vector, which brings that cosine near zero, as the thresholds expect.
# Stored vectors depend on this list.
_UNRELATED_TEXTS = (
    "The cat sleeps on the sofa.",
    "Boil the pasta for ten minutes",
    "a mountain lake in autumn",
    "Who won the match?",
    "quarterly tax return",
    "Install the driver and restart",
    "violin lessons for children",
    "The train leaves at noon.",
    "今天的晚饭很好吃",
    "数学考试的成绩",
    "请把窗户打开",
    "历史博物馆在哪里",
)
# With larger weights, the 8-bit instructions of processors without VNNI can overflow.
_MAX_QUANTISED = 63
_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class RobertaModel:
    def __init__(self, files: ModelFiles, weights: Path) -> None:
        config = json.loads(files.first_of("config.json").read_bytes())
        if (config.get("model_type"), config.get("hidden_act")) != ("xlm-roberta", "gelu"):
            raise ValueError("It has no ONNX file, and is not an XLM-RoBERTa model.")
        pooling = json.loads(files.first_of("1_Pooling/config.json").read_bytes())
        self._uses_first_token = pooling.get("pooling_mode_cls_token")
        self._tokenizer = SentencePieceProcessor(str(files.first_of("sentencepiece.bpe.model")))
        self._tensors = tensors = _Safetensors(weights)
        positions = tensors.rows("embeddings.position_embeddings.weight", _FIRST_POSITION)
        token_type = tensors.rows("embeddings.token_type_embeddings.weight", 0, 1)
        self._positions = positions[:MAX_TOKENS] + token_type
        self._session = open_session(_Graph(tensors, config).serialised())
        self._centre = np.mean(list(map(self._uncentred, _UNRELATED_TEXTS)), axis=0)

    def embed(self, text: str) -> Floats:
        return unit(self._uncentred(text) - self._centre)

    def _uncentred(self, text: str) -> Floats:
        pieces = self._tokenizer.encode(text)[: MAX_TOKENS - 2]
        ids = [_START, *(piece + 1 if piece else _UNKNOWN for piece in pieces), _END]
        words = [self._tensors.rows("embeddings.word_embeddings.weight", id_, 1) for id_ in ids]
        inputs = {"words": np.stack(words, axis=1), "positions": self._positions[None, : len(ids)]}
        tokens = self._session.run(None, inputs)[0][0]
        return unit(tokens[0] if self._uses_first_token else tokens.mean(axis=0))


class _Safetensors:
    """Reads parts of the file. The `safetensors` library maps it, so read pages stay resident."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        header_size = int.from_bytes(self._file.read(8), "little")
        self._header = json.loads(self._file.read(header_size))
        self._data_offset = 8 + header_size

    def rows(self, name: str, first: int = 0, count: int | None = None) -> Floats:
        """`count` rows of a tensor, or all from `first` on."""
        tensor = self._header[name]
        dtype, (length, *row_shape) = np.dtype(_DTYPES[tensor["dtype"]]), tensor["shape"]
        row_size = dtype.itemsize * math.prod(row_shape)
        offset = self._data_offset + tensor["data_offsets"][0] + first * row_size
        data = os.pread(self._file.fileno(), (count or length - first) * row_size, offset)
        return np.frombuffer(data, dtype).reshape(-1, *row_shape).astype(np.float32)


class _Graph:
    """The model's layers as an ONNX graph with 8-bit weights. A method returns a value's name."""

    def __init__(self, tensors: _Safetensors, config: dict[str, Any]) -> None:
        self._tensors, self._config = tensors, config
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def serialised(self) -> bytes:
        hidden = self._add_and_normalise("words", "positions", "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            hidden = self._layer(hidden, f"encoder.layer.{number}")
        shape: list[int | str] = [1, "tokens", self._config["hidden_size"]]
        *inputs, output = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name in ("words", "positions", hidden)
        )
        graph = helper.make_graph(self._nodes, "encoder", inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
        )

    def _layer(self, hidden: str, name: str) -> str:
        parts = [
            self._dense(hidden, f"{name}.attention.self.{part}")
            for part in ("query", "key", "value")
        ]
        heads = self._config["num_attention_heads"]
        attended = self._node("MultiHeadAttention", *parts, num_heads=heads)
        attended = self._dense(attended, f"{name}.attention.output.dense")
        hidden = self._add_and_normalise(attended, hidden, f"{name}.attention.output")
        widened = self._node("Gelu", self._dense(hidden, f"{name}.intermediate.dense"))
        narrowed = self._dense(widened, f"{name}.output.dense")
        return self._add_and_normalise(narrowed, hidden, f"{name}.output")

    def _dense(self, value: str, name: str) -> str:
        weights = self._tensors.rows(f"{name}.weight").T
        scales = np.maximum(np.abs(weights).max(axis=0), 1e-9) / _MAX_QUANTISED
        quantised = self._constant(np.round(weights / scales).astype(np.int8))
        bias, no_zero_point = self._stored(f"{name}.bias"), ""
        return self._node(
            "DynamicQuantizeMatMul", value, quantised, self._constant(scales), no_zero_point, bias
        )

    def _add_and_normalise(self, value: str, other: str, name: str) -> str:
        scale, bias = (self._stored(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = self._config["layer_norm_eps"]
        return self._node("SkipLayerNormalization", value, other, scale, bias, epsilon=epsilon)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value_{len(self._nodes)}"
        node = helper.make_node(operator, inputs, [output], domain="com.microsoft", **attributes)
        self._nodes.append(node)
        return output

    def _stored(self, name: str) -> str:
        return self._constant(self._tensors.rows(name))

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
