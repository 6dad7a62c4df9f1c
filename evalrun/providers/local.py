"""The `local` provider: the label whose name or description, and few-shot examples, lie nearest the input."""

import re
from dataclasses import replace
from time import monotonic
from typing import Any

from evalrun.config.kinds import key
from evalrun.config.load import needs_reject_label
from evalrun.config.settings import KeyRules
from evalrun.core.errors import Problems, UsageError
from evalrun.core.jsontext import as_text
from evalrun.providers import embedding
from evalrun.providers.provider import Capabilities, FewShotOptions, Provider, rejection
from evalrun.records import Example, Json, Prediction, Price
from evalrun.records.attachments import attachments_in
from evalrun.records.prices import FREE

# Turns cosines into a confidence. It is the scale that sentence-transformers models are trained with.
SHARPNESS = 20
_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z])")


class LocalOptions(FewShotOptions):
    model: str | None = key(None, "A Hugging Face repository or a folder.")
    min_similarity: float | None = key(None, "`local` rejects below this cosine similarity.", ge=-1, le=1)

    # An embedding model means nothing to another provider, nor theirs to this one.
    key_rules = KeyRules(
        resets={"provider": ("model", "min_similarity")}, files=("examples",), ignores_nothing=True
    )


class Local(Provider[LocalOptions]):
    Options = LocalOptions
    capabilities = Capabilities(confidence=True, spending="none")
    # Set by `load`.
    _embedder: embedding.Embedder
    _labels: list[Any]
    _vectors: Any  # a row for each label

    @property
    def price(self) -> Price:
        return FREE

    def identity(self) -> Json:
        model = self.options.model or embedding.DEFAULT_MODEL
        return {"min_similarity": self.options.min_similarity, "model": model}

    def prepare(self, problems: Problems) -> None:
        output = self.output
        source = self.config.source
        if self.options.min_similarity is not None and output.reject_label is None:
            problems.append(needs_reject_label(source, "min_similarity"))
        with problems.gather(source.where("classifier")):
            further_fields = output.shape.required - {output.label_field, output.confidence_field}
            if not output.label_field or further_fields:
                raise UsageError(
                    "`local` gives only a label and a confidence. Use `labels:`, or another provider."
                )
            embedding.require_extra()

    def load(self) -> None:
        import numpy

        self._embedder = embedding.load(self.options.model, self.config.source.folder)
        self._labels = [label for label in self.output.options if as_text(label) != self.output.reject_label]
        vectors = []
        for label in self._labels:
            vector = numpy.mean([self._embedder.embed(text) for text in self._texts_of(label)], axis=0)
            vectors.append(vector / numpy.linalg.norm(vector))
        self._vectors = numpy.array(vectors)

    def _texts_of(self, label: Any) -> list[str]:
        name = as_text(label)
        description = self.output.meanings.get(name) or _WORD_BREAK.sub(" ", name)
        field = self.output.label_field or ""
        examples = [_text(shot) for shot in self.context.shots if shot.expected.get(field) == label]
        return [description, *examples]

    async def predict(self, example: Example, repeat: int) -> Prediction:
        started = monotonic()
        self.context.caller.traffic.calls += 1
        prediction = self._nearest(_text(example))
        return replace(prediction, latency=monotonic() - started, cost=0.0)

    def _nearest(self, text: str) -> Prediction:
        import numpy

        output = self.output
        similarities = self._vectors @ self._embedder.embed(text)
        best = int(similarities.argmax())
        floor = self.options.min_similarity
        if floor is not None and similarities[best] < floor:
            return rejection(output)
        odds = numpy.exp(SHARPNESS * (similarities - similarities[best]))
        confidence = round(float(1 / odds.sum()), 4)
        answer = {output.label_field or "": self._labels[best]}
        if output.confidence_field:
            answer[output.confidence_field] = confidence * output.confidence_scale
        return Prediction(answer, confidence=confidence)


def _text(example: Example) -> str:
    """Where another variant takes files, their names are no part of it."""
    return "\n".join(as_text(cell) for cell in example.input.values() if not attachments_in(cell))


PROVIDER = Local
