"""What search reads of a capability: its keywords, and the passages that a model embeds."""

import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice

from registry import tool_formats
from registry.catalogue import Tool
from runtime.subschemas import walk
from search import tokenization
from search.tokenization import MAX_CHARACTERS

# A capability's vector is the sum of its passages' vectors, with these weights. They are embedded
# apart, so that an unusual name or a long remark does not hide what the capability does.
PASSAGE_WEIGHTS = (0.7, 0.6, 0.4)

# The weights of keywords. A word in the description has the weight 1.
_NAME_WEIGHT, _ARGUMENT_WEIGHT = 2.0, 0.5
_MAX_SUBSCHEMAS = 100
_MAX_EMBEDDED_ARGUMENTS = 20
# HTML tags, and the addresses of Markdown links.
_MARKUP = re.compile(r"</?[a-z][^<>]*>|(?<=\])\([^()]*\)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|。")


class Document:
    """It holds a whole schema, so keep it no longer than it is needed."""

    def __init__(self, tool: Tool) -> None:
        spec = tool.transient_spec()
        self._name, self._description = tool.name, spec.description[:MAX_CHARACTERS]
        self._schema = tool_formats.shown_schema(spec)

    def weighted_terms(self) -> dict[str, float]:
        weights: dict[str, float] = {}
        for weight, text in (
            (_NAME_WEIGHT, self._name),
            (1.0, self._description),
            (_ARGUMENT_WEIGHT, " ".join(self._argument_texts())),
        ):
            for term, count in Counter(tokenization.terms(text[:MAX_CHARACTERS])).items():
                weights[term] = weights.get(term, 0) + weight * count
        return weights

    def passages(self) -> tuple[str, str, str]:
        """Its name with its arguments' names, its first sentence, and its whole description."""
        name = tokenization.spaced(self._name)
        arguments = islice(self._schema.get("properties", ()), _MAX_EMBEDDED_ARGUMENTS)
        listed = tokenization.spaced(", ".join(arguments)[:MAX_CHARACTERS])
        description = " ".join(_MARKUP.sub(" ", self._description).split()) or name
        first_sentence = _SENTENCE_END.split(description, maxsplit=1)[0] or description
        return f"{name}: {listed}" if listed else name, first_sentence, description

    def digest(self) -> str:
        return sha256("\n".join(self.passages()).encode()).hexdigest()[:32]

    def _argument_texts(self) -> Iterator[str]:
        for _, node in islice(walk(self._schema), _MAX_SUBSCHEMAS):
            yield from node.get("properties", ())
            texts = node.get("title"), node.get("description"), *node.get("enum", ())
            yield from (text for text in texts if isinstance(text, str))
