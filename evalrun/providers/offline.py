"""The providers that make no HTTP call. None is cached: they are free, or can change unseen."""

import asyncio
import copy
import dataclasses
import enum
import json
import re
from collections.abc import Callable
from time import monotonic
from typing import Any

from evalrun.config.load import Config
from evalrun.config.output import Output
from evalrun.core import usercode
from evalrun.core.errors import Rejected, Unusable, UsageError, listing
from evalrun.core.jsontext import as_text
from evalrun.providers import embedding
from evalrun.providers.session import Session
from evalrun.records import Example, Failure, Prediction, Run

# Turns cosines into a confidence. It is the scale that sentence-transformers models are trained with.
SHARPNESS = 20


def rejection(output: Output) -> Prediction:
    return Prediction({output.label_field or "label": output.reject_label}, rejected=True)


class Recorded:
    """Answers that are already in the dataset."""

    def __init__(self, output: Output, answers: list[Any]) -> None:
        self.output, self.answers = output, answers
        self._seen: dict[str, Prediction] = {}  # validating is slow, and most files repeat a few answers

    async def predict(self, example: Example, repeat: int) -> Prediction:
        answer = self.answers[example.row]
        if (prediction := self._seen.get(key := repr(answer))) is None:
            try:
                if answer is None or (isinstance(answer, str) and not answer.strip()):
                    raise Unusable("missing", "the row has no recorded answer")
                prediction = self.output.accept(self.output.wrap(answer), loose=True)
            except Unusable as error:
                prediction = Prediction(error=Failure.of(error, traceback=False))
            if len(self._seen) < 10_000:
                self._seen[key] = prediction
        return prediction


class Saved:
    """The answers of an earlier run."""

    def __init__(self, run: Run) -> None:
        self.attempts = {result.id: result.attempts for result in run.examples}

    async def predict(self, example: Example, repeat: int) -> Prediction:
        return self.attempts[example.id][repeat].prediction


class Python:
    """The user's function, called with the input columns as keywords."""

    def __init__(self, config: Config, session: Session) -> None:
        self.output, self.session = config.output, session
        self.function: Callable[..., Any] = usercode.load(config.classifier.function, config.source.folder)
        if fault := usercode.misfit(self.function, **dict.fromkeys(config.dataset.input)):
            columns = listing(config.dataset.input)
            raise UsageError(f"is called with the keywords {columns}, but: {fault}. Rename its parameters.")

    async def predict(self, example: Example, repeat: int) -> Prediction:
        deadline, started = self.session.settings.timeout, monotonic()
        self.session.counts["calls"] += 1
        try:
            async with asyncio.timeout(deadline):
                value = await usercode.call("exception", self.function, **copy.deepcopy(example.input))
            prediction = self.output.accept(self.output.wrap(_as_json(value)), loose=True)
        except TimeoutError:
            return Prediction(
                error=Failure("timeout", f"no answer within run.timeout, {deadline:g} s"), latency=deadline
            )
        except Rejected:
            unasked = Failure(
                "exception", "the function raised Rejected, but classifier.reject_label is not set"
            )
            prediction = (
                Prediction(error=unasked) if self.output.reject_label is None else rejection(self.output)
            )
        except Unusable as error:
            prediction = Prediction(error=Failure.of(error, self.session.traceback))
        return dataclasses.replace(prediction, latency=monotonic() - started)


def _as_json(value: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, enum.Enum):
            return item.value
        if hasattr(item, "model_dump"):
            return item.model_dump(mode="json")
        if hasattr(item, "tolist"):  # numpy and its kin
            return item.tolist()
        raise TypeError(f"it holds a {type(item).__name__}")

    try:
        return json.loads(json.dumps(value, default=plain, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise Unusable(
            "off_schema", f"the function must return a label or a dict of JSON data, but {error}"
        ) from None


class Local:
    """Zero-shot: the label whose name or description, and few-shot examples, lie nearest the input."""

    def __init__(self, config: Config, session: Session, shots: list[Example]) -> None:
        self.config, self.session, self.shots, output = config, session, shots, config.output
        if not output.label_field or output.shape.required - {output.label_field, output.confidence_field}:
            raise UsageError(
                "`local` gives only a label and a confidence. Use `labels:`, or another provider."
            )
        embedding.require_extra()
        self.options = [option for option in output.options if as_text(option) != output.reject_label]

    def load(self) -> None:
        """Apart from the constructor, so that checking a config downloads nothing."""
        import numpy

        output, vectors = self.config.output, []
        self.embedder = embedding.load(self.config.classifier.model, self.config.source.folder)
        for option in self.options:
            name = as_text(option)
            texts = [output.meanings.get(name) or re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", name)]
            texts += [
                _text(shot) for shot in self.shots if shot.expected.get(output.label_field or "") == option
            ]
            vector = numpy.mean([self.embedder.embed(text) for text in texts], axis=0)
            vectors.append(vector / numpy.linalg.norm(vector))
        self.vectors = numpy.array(vectors)

    async def predict(self, example: Example, repeat: int) -> Prediction:
        import numpy

        output, floor, started = self.config.output, self.config.classifier.min_similarity, monotonic()
        self.session.counts["calls"] += 1
        similarities = self.vectors @ self.embedder.embed(_text(example))
        best = int(similarities.argmax())
        if floor is not None and similarities[best] < floor:
            return dataclasses.replace(rejection(output), latency=monotonic() - started)
        confidence = round(float(1 / numpy.exp(SHARPNESS * (similarities - similarities[best])).sum()), 4)
        answer = {output.label_field or "": self.options[best]}
        if output.confidence_field:
            answer[output.confidence_field] = confidence * output.confidence_scale
        return Prediction(answer, confidence=confidence, latency=monotonic() - started)


def _text(example: Example) -> str:
    return "\n".join(map(as_text, example.input.values()))
