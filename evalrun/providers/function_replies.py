"""`FunctionReply`: what the user's function gave for one input, in the form in which it is cached."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from evalrun.config.models import TypedOutput
from evalrun.config.output import OutputSpec
from evalrun.core import secrets
from evalrun.core.errors import ExampleError
from evalrun.core.user_code.calling import as_plain_data
from evalrun.providers.provider import rejection_prediction
from evalrun.records import Failure, Prediction
from evalrun.records.answer import Answer


class FunctionReply(NamedTuple):
    """The function's result as plain JSON data, before it is held to the schema."""

    output: Any = None
    cost: float | None = None
    confidence: float | None = None
    rejected: bool = False  # whether the function raised `evalrun.Rejected`, or its `Answer` says so
    fault: str | None = None  # why the result could fit no schema
    validated: bool = False  # whether the result was an instance of the answer's Pydantic model
    instance: Any = None  # that instance, if it is to be handed to an application

    @classmethod
    def from_result(cls, result: Any, keys: set[str], output: OutputSpec) -> "FunctionReply":
        """Convert what the function returned, masking the API `keys` in it.

        Raises `ExampleError` if it is an `Answer` whose cost is not an amount of money.
        """
        answer = result if isinstance(result, Answer) else Answer(result)
        cost = _as_number(answer.cost)
        if answer.cost is not None and not (cost is not None and 0 <= cost < math.inf):
            given = _describe(answer.cost, cost)
            raise ExampleError("exception", f"an Answer's cost must be 0 or more US dollars, not {given}")
        confidence = _as_number(answer.confidence)
        if answer.confidence is not None and not (confidence is not None and 0 <= confidence <= 1):
            given = _describe(answer.confidence, confidence)
            return cls(cost=cost, fault=f"an Answer's confidence must be from 0 to 1, not {given}")
        if answer.rejected:  # A loaded classifier's rejection may have no output.
            return cls(cost=cost, confidence=confidence, rejected=True)
        try:
            held = output.values_held_by(answer.output)
            text = json.dumps(answer.output if held is None else held, default=as_plain_data, allow_nan=False)
            data = json.loads(secrets.mask(text, keys))
            instance = answer.output if held is not None and output.keeps_instances else None
            return cls(data, cost, confidence, validated=held is not None, instance=instance)
        except (TypeError, ValueError, RecursionError) as error:
            return cls(
                cost=cost, fault=f"the function must return a label or a dict of JSON data, but {error}"
            )

    def encode(self) -> str:
        """Return the text to cache."""
        return json.dumps(self._replace(instance=None)._asdict())

    @classmethod
    def decode(cls, text: str) -> "FunctionReply | None":
        """Read the text from `encode`. Returns None if it is damaged."""
        with suppress(TypeError, ValueError):
            return cls(**json.loads(text))
        return None

    def to_prediction(self, output: OutputSpec) -> Prediction:
        """Hold the reply to the schema. If it does not fit, the prediction has the error, and the cost."""
        try:
            prediction = self._accepted(output)
        except ExampleError as error:
            prediction = Prediction(error=Failure.from_error(error, traceback=False))
        return replace(prediction, cost=self.cost)

    def _accepted(self, output: OutputSpec) -> Prediction:
        if self.fault:
            raise ExampleError("off_schema", self.fault)
        if self.rejected and output.reject_label is None:
            message = "the function raised Rejected, but classifier.reject_label is not set"
            raise ExampleError("exception", message)
        if self.rejected:
            return replace(rejection_prediction(output), confidence=self.confidence)
        if self.validated:  # Its validators have run, and running them again could change it.
            prediction = output.accept(self.output, validated=True)
            if self.instance is not None:
                prediction = replace(prediction, output=TypedOutput(prediction.output or {}, self.instance))
            return prediction if self.confidence is None else replace(prediction, confidence=self.confidence)
        answer = output.wrap(self.output)
        if self.confidence is None:
            return output.accept(answer, loose=True)
        field = output.confidence_field
        if isinstance(answer, dict) and field in output.shape.names and answer.get(field) is None:
            answer = {**answer, field: self.confidence * output.confidence_scale}
        return replace(output.accept(answer, loose=True), confidence=self.confidence)


def _as_number(value: Any) -> float | None:
    """Convert any kind of number, such as a Decimal or NumPy's, to a float. A bool or a string gives None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, bool) and hasattr(value, "__float__"):
        with suppress(TypeError, ValueError, OverflowError):
            return float(value)
    return None


def _describe(value: Any, number: float | None) -> str:
    """Name a value in an error. Only a number is quoted, since a text could hold a secret."""
    return f"a {type(value).__name__}" if number is None else f"{number:g}"
