"""The `recorded` provider, which reads answers that are already in the dataset."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from evalrun.config.key_types import AnswerColumns, ExpectedColumns, key
from evalrun.config.output import OutputSpec
from evalrun.config.settings import KeyRules, ProviderOptions
from evalrun.core.errors import ExampleError
from evalrun.core.jsontext import digest, is_number
from evalrun.core.schemas import Schema, Shape
from evalrun.data.answer_files import MarkedAnswer, ValidationMarks
from evalrun.providers.provider import (
    FEATURES,
    Capabilities,
    Provider,
    ProviderContext,
    may_hold_confidence,
    prediction_from_cell,
)
from evalrun.records import Example, Failure, Json, Prediction

MAX_CACHED_ANSWERS = 10_000  # validation is slow, and most datasets repeat a few distinct answers
_NO_ANSWER = Prediction(error=Failure("missing", "the row has no recorded answer"))


class RecordedOptions(ProviderOptions):
    """The config keys of the `recorded` provider."""

    output: ExpectedColumns = key(
        ...,
        "The answers' columns (`recorded`) or paths in the reply (`http`), shaped like `dataset.expected`.",
    )

    cost_column: str | None = key(None, "For `recorded`: the column of what each answer cost, in dollars.")

    key_rules = KeyRules(
        ignored_elsewhere=("output", "cost_column"),
        need_a_provider=("output",),
        resets={"output": ("cost_column",)},  # other answers must not inherit these answers' costs
    )

    def answer_columns(self) -> AnswerColumns | None:
        columns: AnswerColumns | None = self.output
        return columns

    def cost_column_name(self) -> str | None:
        return self.cost_column


class Recorded(Provider[RecordedOptions]):
    """The provider that validates each row's recorded answer against the schema, and makes no calls."""

    Options = RecordedOptions
    capabilities = Capabilities(spending="none", features=FEATURES)

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._answers = context.dataset.recorded
        self._predictions: dict[str, Prediction] = {}

    def identity(self) -> Json:
        dataset = self.context.dataset
        cells = zip(self._answers, dataset.costs, strict=True) if dataset.costs else self._answers
        rows = zip(dataset.examples, cells, strict=True)
        answers = digest(sorted(f"{example.id} {answer!r}" for example, answer in rows))
        return {"output": self.options.output, "answers": answers, "cost_column": self.options.cost_column}

    def has_confidence(self) -> bool:
        return super().has_confidence() or may_hold_confidence(self.options.output, self.output)

    async def predict(self, example: Example, repeat: int) -> Prediction:
        prediction = self._answer_to(example)
        costs = self.context.dataset.costs
        return replace(prediction, cost=costs[example.row]) if costs else prediction

    def _answer_to(self, example: Example) -> Prediction:
        answer = self._answers[example.row]
        if isinstance(answer, Failure):
            return Prediction(error=answer)
        if isinstance(answer, MarkedAnswer):
            if as_it_is := self._already_validated(*answer):
                return as_it_is
            answer = answer.answer
        cache_key = repr(answer)
        prediction = self._predictions.get(cache_key)
        if prediction is None:
            prediction = self._accept(answer)
            if len(self._predictions) < MAX_CACHED_ANSWERS:
                self._predictions[cache_key] = prediction
        if prediction.error and prediction.error.kind == "off_schema" and isinstance(answer, dict):
            prediction = self._accept_with_gold_nulls(answer, example) or prediction
            # With a column for each field, all of them empty means that no answer was recorded.
            if prediction.error and isinstance(self.options.output, dict) and _is_empty(answer):
                return _NO_ANSWER
        return prediction

    @cached_property
    def _marks(self) -> ValidationMarks:
        return ValidationMarks(self.output)

    def _already_validated(self, answer: Any, mark: Any) -> Prediction | None:
        """Return an answer as it is, if its mark shows that it came from today's validators."""
        with suppress(ExampleError):
            prediction = self.output.accept(self.output.wrap(answer), validated=True)
            if self._marks.mark_of(prediction.output) == mark:
                return prediction
        return None

    def _accept(self, answer: Any) -> Prediction:
        """Validate an answer. A confidence in a column of its own is allowed even by a closed schema.

        Such a confidence did not come from the answer, but from elsewhere, such as the model's logprobs.
        """
        name = self.output.confidence_field or ""
        has_column = isinstance(self.options.output, dict) and name in self.options.output
        if not has_column or self.output.shape.child(name):
            return _accept(answer, self.output)
        confidence = answer[name]
        if confidence is not None and not (is_number(confidence) and 0 <= confidence <= 1):
            return _accept(answer, self.output)
        prediction = _accept({key: value for key, value in answer.items() if key != name}, self.output)
        return prediction if prediction.error else replace(prediction, confidence=confidence)

    def _accept_with_gold_nulls(self, answer: Json, example: Example) -> Prediction | None:
        """Validate an answer again, without requiring the fields whose expected value in this row is null.

        If null is the right value, leaving the field out is not an error. Returns None if the row has no such
        field, or if it expects a rejection.
        """
        output = self.output.for_label(answer.get(self.output.label_field or ""))
        gold = {name: value for name, value in example.expected.items() if name != output.confidence_field}
        expects_rejection = output.reject_label and gold.get(output.label_field or "") == output.reject_label
        if expects_rejection or not any(_required_nulls(gold, output.shape)):
            return None
        schema = copy.deepcopy(output.schema)
        for part, name in list(_required_nulls(gold, Shape(schema))):
            part["required"] = [other for other in part["required"] if other != name]
        return _accept(answer, replace(output, schema=schema))


def _accept(answer: Any, output: OutputSpec) -> Prediction:
    if not isinstance(answer, dict) and _is_empty(answer):
        return _NO_ANSWER
    return prediction_from_cell(answer, output)


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values()))
    return value is None or (isinstance(value, str) and not value.strip())


def _required_nulls(value: Any, shape: Shape) -> Iterator[tuple[Schema, str]]:
    """Find the fields that are null in `value` although the schema requires them and does not allow null.

    Yields the subschema that requires each such field, with the field's name.
    """
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _required_nulls(item, shape.item_at(index))
    elif isinstance(value, dict):
        for name, item in value.items():
            child = shape.child(name)
            if child and item is not None:
                yield from _required_nulls(item, child)
            elif child and not child.nullable:
                yield from ((part, name) for part in shape.parts if name in part.get("required", ()))


PROVIDER = Recorded
