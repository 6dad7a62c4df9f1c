"""Retrieval of the few-shot examples most similar to each row, for `classifier.nearest`."""

from typing import Any

from evalrun.core.errors import UsageError
from evalrun.data.cells.conversations import parse_messages
from evalrun.data.duplicates import DuplicateIndex
from evalrun.providers.local import embedding
from evalrun.providers.local.embedding_store import CachedEmbedder, input_text
from evalrun.providers.provider import ProviderContext
from evalrun.records import Example, Json

_DECIMALS = 9  # Similarities are rounded, so that floating-point error cannot reorder equal examples.


class NearestExamples:
    """A nearest-neighbour search over the few-shot examples, by the cosine similarity of embeddings.

    Nothing is embedded until `load` is called.
    """

    def __init__(self, context: ProviderContext, count: int, duplicates: DuplicateIndex) -> None:
        self._context = context
        self._count = count
        self._duplicates = duplicates
        self._chosen: dict[int, list[int]] = {}  # cached by row, since repeats and batches ask again

    def identity(self) -> Json:
        return {"nearest": self._count, "nearest_by": embedding.DEFAULT_MODEL}

    def check(self) -> None:
        """Raise `UsageError` if `nearest` cannot work with this config, or the `local` extra is missing."""
        classifier = self._context.config.classifier
        if not classifier.few_shot_rows():
            raise UsageError("chooses among `examples`, and there are none. Add some, or set this to null.")
        if classifier.attachments:
            raise UsageError("compares only text, and cannot tell which attachments are alike. Remove it.")
        embedding.require_extra()

    def load(self) -> None:
        """Load the embedding model and embed all the examples."""
        shots = self._context.shots
        self._embedder = CachedEmbedder(None, self._context)
        self._matrix = self._embedder.embed_all([self._text(shot.input) for shot in shots])

    def choose(self, example: Example) -> list[int]:
        """Return the positions of the examples to send with this row, the most similar last.

        Examples that would leak the row's answer are skipped. This method is thread-safe.
        """
        with embedding.IN_USE:
            if not self._context.caller.keeps_replies:
                return self._choose(example)
            if example.row not in self._chosen:
                self._chosen[example.row] = self._choose(example)
            return self._chosen[example.row]

    def _choose(self, example: Example) -> list[int]:
        import numpy

        withheld = self._duplicates.withheld_from(example)
        similarities: Any = self._matrix @ self._embedder.embed(self._text(example.input)).vector
        ranked = numpy.argsort(-similarities.round(_DECIMALS), kind="stable")
        candidates = ranked[: self._count + len(withheld)].tolist()
        chosen = [position for position in candidates if position not in withheld][: self._count]
        return chosen[::-1]

    def _text(self, row_input: Json) -> str:
        """Return the text to embed for an input.

        A conversation is written from its last turn backwards, since the embedding model reads only the start
        of a long text.
        """
        column = self._context.config.classifier.messages
        if not column:
            return input_text(row_input)
        others = input_text({name: cell for name, cell in row_input.items() if name != column})
        turns = [turn.text for turn in reversed(parse_messages(row_input[column])) if not turn.is_system]
        return "\n".join(filter(None, [others, *turns]))
